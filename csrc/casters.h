// How the operators' arguments come from Python. Structures are tuples of their fields, in order:
// making an object for each would take longer than a small call's work.
#pragma once

#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "common/backend.h"

namespace flashbald {

// None, an integer, or an array or tensor on the CPU. It converts to whatever pointer is wanted.
struct Address {
  uintptr_t value;

  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(value);
  }
};

}  // namespace flashbald

namespace pybind11::detail {

using flashbald::Address;

template <>
struct type_caster<Address> {
  PYBIND11_TYPE_CASTER(Address, const_name("object"));

  bool load(handle source, bool) {
    if (source.is_none()) {
      value.value = 0;
    } else if (PyLong_Check(source.ptr())) {
      value.value = source.cast<uintptr_t>();
    } else if (PyObject_CheckBuffer(source.ptr())) {
      value.value = reinterpret_cast<uintptr_t>(source.cast<buffer>().request().ptr);
    } else {
      // Never freed, as the interpreter may end first.
      static const handle is_cpu = PyUnicode_InternFromString("is_cpu"),
                          data_ptr = PyUnicode_InternFromString("data_ptr");
      if (!source.attr(is_cpu).cast<bool>()) {  // A kernel would crash on it.
        throw std::runtime_error("expected all tensors on cpu, but found one on " +
                                 std::string(str(source.attr("device"))));
      }
      value.value = source.attr(data_ptr)().cast<uintptr_t>();
    }
    return true;
  }
};

template <class T, class... Fields>
struct from_tuple {
  PYBIND11_TYPE_CASTER(T, const_name("tuple"));

  bool load(handle source, bool) {
    value = std::apply([](auto... fields) { return T{fields...}; },
                       source.cast<std::tuple<Fields...>>());
    return true;
  }
};

namespace fb = flashbald;

template <>
struct type_caster<fb::Points> : from_tuple<fb::Points, Address, fb::Dtype, int64_t, int64_t,
                                            int64_t, int64_t, int64_t, Address, int64_t, bool> {};
template <>
struct type_caster<fb::Dropout> : from_tuple<fb::Dropout, uint64_t, uint32_t> {};
template <>
struct type_caster<fb::Activation> : from_tuple<fb::Activation, fb::Curve, float, float, float> {};
template <>
struct type_caster<fb::LinearLayer> : from_tuple<fb::LinearLayer, fb::Dropout, float, Address,
                                                 Address, int64_t, int64_t, fb::Activation> {};
template <>
struct type_caster<fb::Shape> : from_tuple<fb::Shape, int64_t, int64_t, int64_t> {};
template <>
struct type_caster<fb::Slide> : from_tuple<fb::Slide, int64_t, int64_t, int64_t, int64_t> {};
template <>
struct type_caster<fb::Step> : from_tuple<fb::Step, fb::StepKind, fb::Shape, fb::Shape, fb::Slide,
                                          fb::Slide, Address, Address, fb::Activation, Address,
                                          fb::Dropout, bool, float, float, int32_t, int32_t> {};

// For a CPU, the number of threads will do.
template <>
struct type_caster<fb::Context>
    : from_tuple<fb::Context, int, int, uintptr_t, decltype(fb::Context::allocate)> {
  bool load(handle source, bool convert) {
    if (!PyLong_Check(source.ptr())) return from_tuple::load(source, convert);
    value.threads = source.cast<int>();
    return true;
  }
};

}  // namespace pybind11::detail
