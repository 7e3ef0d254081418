// The posterior's root R in regression, as common/regression.h defines it.
#pragma once

#include <vector>

#include "common/regression.h"
#include "cpu/parallel.h"

namespace flashbald::FB_ISA {

// R is a dense matrix times one factor I − step g gᵀ for each later label. Up to T labels there is
// no matrix, so a label costs far less than T² then.
class Root {
 public:
  Root(int64_t samples, const Context& context) : samples_(samples), context_(context) {}

  // Turns f into f R, and returns its squared length. `spare` has room for T values.
  double apply(double* f, double* spare) const {
    if (!dense_.empty()) {
      std::copy_n(f, samples_, spare);
      std::fill_n(f, samples_, 0);
      for (int64_t t = 0; t < samples_; ++t) add(f, spare[t], &dense_[t * samples_]);
    }
    apply_factors(f);
    return dot(f, f);
  }

  // Takes in the label of a point with f R = g, and writes its direction.
  void observe(const double* g, const Pivot& pivot, double* direction) {
    std::vector<double> u(g, g + samples_);
    for (double& value : u) value /= pivot.length;
    for (int64_t i = std::ssize(steps_) - 1; i >= 0; --i) apply_factor(i, u.data());
    for (int64_t t = 0; t < samples_; ++t) {
      direction[t] = dense_.empty() ? u[t] : dot(&dense_[t * samples_], u.data());
    }
    append(g, pivot);
    if (std::ssize(steps_) > samples_) fold();
  }

  // All of R, [T, T].
  const double* matrix() {
    fold();
    return dense_.data();
  }

  void append(const double* g, const Pivot& pivot) {
    factors_.insert(factors_.end(), g, g + samples_);
    steps_.push_back(pivot.step);
  }

 private:
  FB_INLINE double dot(const double* a, const double* b) const {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t t = 0; t < samples_; ++t) sum += a[t] * b[t];
    return sum;
  }

  FB_INLINE void add(double* __restrict to, double amount, const double* from) const {
    for (int64_t t = 0; t < samples_; ++t) to[t] += amount * from[t];
  }

  FB_INLINE void apply_factor(int64_t i, double* row) const {
    const double* g = &factors_[i * samples_];
    add(row, -steps_[i] * dot(row, g), g);
  }

  void apply_factors(double* row) const {
    for (int64_t i = 0; i < std::ssize(steps_); ++i) apply_factor(i, row);
  }

  void fold() {
    if (dense_.empty()) {
      dense_.resize(samples_ * samples_);
      for (int64_t t = 0; t < samples_; ++t) dense_[t * samples_ + t] = 1;
    }
    const int64_t grain = ceil_div(65536, samples_ * samples_);
    parallel_for(context_, samples_, grain, [&](int64_t t, int64_t end) {
      for (; t < end; ++t) apply_factors(&dense_[t * samples_]);
    });
    factors_.clear(), steps_.clear();
  }

  const int64_t samples_;
  const Context& context_;
  std::vector<double> dense_, factors_, steps_;
};

}  // namespace flashbald::FB_ISA
