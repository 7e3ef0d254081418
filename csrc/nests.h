// Walks nests of Python lists, tuples and dicts. Recording and planning a pass do so dozens of
// times for each operator. `kind` is a type or a tuple of types: only such leaves count.
#pragma once

#include <pybind11/pybind11.h>

namespace flashbald::nests {

namespace py = pybind11;

inline bool is_sequence(py::handle value) {
  return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
}

inline bool is_a(py::handle value, py::handle kind) {
  if (PyType_Check(kind.ptr())) {
    return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(kind.ptr()));
  }
  for (const py::handle one : kind.cast<py::tuple>()) {
    if (is_a(value, one)) return true;
  }
  return false;
}

inline void collect(py::handle value, py::handle kind, py::list& found) {
  if (is_sequence(value)) {
    for (const py::handle item : value) collect(item, kind, found);
  } else if (PyDict_Check(value.ptr())) {
    for (const auto& [name, item] : value.cast<py::dict>()) collect(item, kind, found);
  } else if (is_a(value, kind)) {
    found.append(value);
  }
}

inline py::list leaves(py::handle value, py::handle kind) {
  py::list found;
  collect(value, kind, found);
  return found;
}

inline py::object map_leaves(py::handle function, py::handle value, py::handle kind) {
  if (is_sequence(value)) {
    py::list items;
    for (const py::handle item : value) items.append(map_leaves(function, item, kind));
    return PyList_CheckExact(value.ptr()) ? items : py::type::handle_of(value)(items);
  }
  if (PyDict_Check(value.ptr())) {
    py::dict items;
    for (const auto& [name, item] : value.cast<py::dict>()) {
      items[name] = map_leaves(function, item, kind);
    }
    return items;
  }
  return is_a(value, kind) ? function(value) : py::reinterpret_borrow<py::object>(value);
}

}  // namespace flashbald::nests
