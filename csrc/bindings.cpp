// The Python module. Tensors arrive as addresses, shapes and strides, so no libtorch is linked.
// flashbald.ops validates every argument; nothing else may call this module.
#include <omp.h>
#include <pybind11/functional.h>
#include <pybind11/native_enum.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <bit>

#include "common/backend.h"

namespace py = pybind11;
using namespace flashbald;

namespace {

// An integer or a NumPy array from Python, which converts to whatever pointer its field wants.
struct Address {
  uintptr_t value;

  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(value);
  }
};

using Pair = std::array<int64_t, 2>;
using Triple = std::array<int64_t, 3>;
using Quad = std::array<int64_t, 4>;

}  // namespace

template <>
struct pybind11::detail::type_caster<Address> {
  PYBIND11_TYPE_CASTER(Address, const_name("int"));

  bool load(handle source, bool) {
    value.value = PyLong_Check(source.ptr())
                      ? source.cast<uintptr_t>()
                      : reinterpret_cast<uintptr_t>(source.cast<buffer>().request().ptr);
    return true;
  }
};

namespace {

void bind_arguments(py::module_& m) {
  // Small calls pass these three, and reading one of Python's own enums is slower.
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
  py::native_enum<StepKind>(m, "StepKind", "enum.Enum")
      .value("convolve", StepKind::convolve)
      .value("max_pool", StepKind::max_pool)
      .value("average_pool", StepKind::average_pool)
      .value("activate", StepKind::activate)
      .value("affine", StepKind::affine)
      .value("mask", StepKind::mask)
      .finalize();

  py::class_<Context>(m, "Context")
      .def(py::init<int>())
      .def(py::init<int, int, uintptr_t, std::function<uintptr_t(size_t)>>());
  py::class_<Dropout>(m, "Dropout").def(py::init<uint64_t, uint32_t>());
  py::class_<Activation>(m, "Activation").def(py::init<Curve, float, float, float>());
  py::class_<Points>(m, "Points")
      .def(py::init([](Address data, Dtype dtype, Pair shape, Triple strides, Address rows,
                       int64_t count, bool probabilities) {
        return Points{data,       dtype,      shape[0], shape[1], strides[0],
                      strides[1], strides[2], rows,     count,    probabilities};
      }));
  py::class_<LinearLayer>(m, "LinearLayer")
      .def(py::init([](Dropout dropout, float scale, Address weight, Address bias, Pair shape,
                       Activation activation) {
        return LinearLayer{dropout, scale, weight, bias, shape[1], shape[0], activation};
      }));
  py::class_<Step>(m, "Step").def(py::init(
      [](StepKind kind, Triple in, Triple out, Quad down, Quad across, Address weight, Address bias,
         Activation activation, Address keep, Dropout dropout, bool by_channel, float rate,
         float scale, int32_t input_mask, int32_t output_mask) {
        return Step{kind,
                    std::bit_cast<Shape>(in),
                    std::bit_cast<Shape>(out),
                    std::bit_cast<Slide>(down),
                    std::bit_cast<Slide>(across),
                    weight,
                    bias,
                    activation,
                    keep,
                    dropout,
                    by_channel,
                    rate,
                    scale,
                    input_mask,
                    output_mask};
      }));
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
    b.moments({points, mean, variance, centred, precise}, context);
  });
  def("covariance",
      [](const Backend& b, const Context& context, Points points, double noise, Address out,
         bool precise) { return b.covariance({points, noise, out, precise}, context); });
  def("pivots", [](const Backend& b, const Context& context, Points points, Address scales,
                   int64_t stride, Address known, int64_t given, double tie, int64_t most,
                   Address picks, Address gains, const Progress& progress) {
    b.pivots({points, scales, stride, known, given, tie, most, picks, gains}, progress, context);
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
  bind_arguments(m);
  bind_operators(m);
  m.attr("built_with_cuda") = kBuiltWithCuda;
  m.def("default_threads", [] { return omp_get_max_threads(); });
  m.def("cuda_backend", &cuda_backend, py::return_value_policy::reference);
  m.def("cpu_backends", &cpu_backends, py::return_value_policy::reference);
}
