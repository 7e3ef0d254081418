// The Python module. It takes only the addresses, shapes and strides of tensors, so no libtorch is
// linked. flashbald.ops validates every argument; nothing else may call this module.
#include <omp.h>

#include <algorithm>

#include "casters.h"
#include "nests.h"

namespace py = pybind11;
using namespace flashbald;

namespace {

using Pair = std::array<int64_t, 2>;
using Triple = std::array<int64_t, 3>;

// Reading one of Python's own enums would be slower.
void bind_enums(py::module_& m) {
  py::enum_<Dtype>(m, "Dtype")
      .value("float16", Dtype::float16)
      .value("bfloat16", Dtype::bfloat16)
      .value("float32", Dtype::float32)
      .value("float64", Dtype::float64);
  py::enum_<Score>(m, "Score")
      .value("bald", Score::bald)
      .value("entropy", Score::entropy)
      .value("expected_entropy", Score::expected_entropy)
      .value("variation_ratio", Score::variation_ratio)
      .value("mean_std", Score::mean_std)
      .value("margin", Score::margin);
  py::enum_<Curve>(m, "Curve")
      .value("identity", Curve::identity)
      .value("clamp", Curve::clamp)
      .value("leaky", Curve::leaky)
      .value("elu", Curve::elu)
      .value("sigmoid", Curve::sigmoid)
      .value("tanh", Curve::tanh)
      .value("silu", Curve::silu)
      .value("gelu", Curve::gelu)
      .value("gelu_tanh", Curve::gelu_tanh);
  py::enum_<StepKind>(m, "StepKind")
      .value("convolve", StepKind::convolve)
      .value("max_pool", StepKind::max_pool)
      .value("average_pool", StepKind::average_pool)
      .value("activate", StepKind::activate)
      .value("affine", StepKind::affine)
      .value("mask", StepKind::mask);
}

void bind_operators(py::module_& m) {
  py::class_<Backend> backend(m, "Backend");
  backend.def_readonly("name", &Backend::name);
  // One from another library, such as the tests' build of the CUDA kernels for a CPU.
  backend.def_static(
      "at", [](Address address) -> const Backend* { return address; },
      py::return_value_policy::reference);
  const auto def = [&](const char* name, auto function) {
    backend.def(name, function, py::call_guard<py::gil_scoped_release>());
  };
  def("scores", [](const Backend& b, const Context& context, Points points, Score score,
                   bool precise, double tolerance, Address out, Address means, Address firsts) {
    b.scores({points, score, precise, tolerance, out, means, firsts}, context);
  });
  def("posteriors", [](const Backend& b, const Context& context, Address picked, Triple shape,
                       int64_t draws, uint64_t key, int64_t rows, Address joint, Address entropy) {
    return b.posteriors({picked, shape[0], shape[1], shape[2], draws, key, rows, joint, entropy},
                        context);
  });
  def("groups", [](const Backend& b, const Context& context, Address joint, Pair shape,
                   Address group, int64_t wanted, Address merged) {
    return b.groups({joint, shape[0], shape[1], group, wanted, merged}, context);
  });
  def("gains", [](const Backend& b, const Context& context, Points points, Address joint,
                  int64_t rows, double tolerance, bool precise, Address out) {
    b.gains({points, joint, rows, tolerance, precise, out}, context);
  });
  def("moments", [](const Backend& b, const Context& context, Points points, Address mean,
                    Address variance, Address centred, bool precise) {
    return b.moments({points, mean, variance, centred, precise}, context);
  });
  def("covariance",
      [](const Backend& b, const Context& context, Points points, double noise, Address out,
         bool precise) { return b.covariance({points, noise, out, precise}, context); });
  def("pivots", [](const Backend& b, const Context& context, Points points, Address scales,
                   int64_t stride, Address known, int64_t given, double tie, int64_t most,
                   Address picks, Address gains, const Progress& progress) {
    b.pivots({points, scales, stride, known, given, tie, most, picks, gains}, progress, context);
  });
  def("descending",
      [](const Backend& b, const Context& context, Address keys, int64_t count, int64_t wanted,
         Address top, Address order) { b.descending({keys, count, wanted, top, order}, context); });
  def("take", [](const Backend& b, const Context& context, Points points, int64_t length,
                 Address out) { b.take({points, length, out}, context); });
  def("glance", [](const Backend& b, const Context& context, Points points, double tolerance) {
    return b.glance(points, tolerance, context);
  });
  def("uniforms", [](const Backend& b, const Context& context, uint64_t key, int64_t count,
                     Address out) { b.uniforms({key, count, out}, context); });
  def("mask", [](const Backend& b, const Context& context, Dropout dropout, int64_t first_sample,
                 int64_t samples, Address positions, int64_t points, std::vector<int64_t> shape,
                 Address out) {
    if (shape.empty() || shape.size() > kMaxAxes) {
      throw py::value_error("dropout takes at most 8 axes besides the batch");
    }
    MaskArgs args{dropout, first_sample, samples, positions, points, int(shape.size()), {}, out};
    std::ranges::copy(shape, args.shape);
    b.mask(args, context);
  });
  def("masked_linear",
      [](const Backend& b, const Context& context, Dtype dtype, Address x, Pair strides, Pair shape,
         int64_t first_sample, Address positions, std::vector<LinearLayer> layers, Address out) {
        b.masked_linear({dtype, x, strides[0], strides[1], shape[0], first_sample, shape[1],
                         positions, layers.data(), std::ssize(layers), out},
                        context);
      });
  def("masked_conv", [](const Backend& b, const Context& context, Address x, Pair strides,
                        Pair shape, int64_t first_sample, Address positions,
                        std::vector<Step> steps, Address out, bool x_last, bool out_last) {
    b.masked_conv({x, strides[0], strides[1], shape[0], shape[1], first_sample, positions,
                   steps.data(), std::ssize(steps), out, x_last, out_last},
                  context);
  });
}

}  // namespace

PYBIND11_MODULE(_C, m) {
  bind_enums(m);
  bind_operators(m);
  m.def("leaves", &nests::leaves);
  m.def("map_leaves", &nests::map_leaves);
  m.attr("built_with_cuda") = kBuiltWithCuda;
  m.def("default_threads", [] { return omp_get_max_threads(); });
  m.def("cuda_backend", &cuda_backend, py::return_value_policy::reference);
  m.def("cpu_backends", &cpu_backends, py::return_value_policy::reference);
}
