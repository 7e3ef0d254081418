// A joint without its negligible entries, and a bound on what they could add to any gain.
//
// Take a tail of mass d out of a row of weight w. Observing a label tells no more than observing
// it together with whether the sample is in the tail, so the row's share of the gain falls by at
// most w h(d / w) + d ln min(C, T), with h the binary entropy.
#pragma once

#include <cmath>

#include "cpu/panel.h"
#include "cpu/parallel.h"

namespace flashbald::FB_ISA {

template <class Real>
struct SparseJoint {
  // Rows come in blocks, which are built and summed independently of the number of threads.
  static constexpr int64_t kBlockRows = 128;

  struct Row {
    uint32_t end;  // of its entries, which are normalised
    Real weight;
  };
  struct Block {
    std::vector<Row> rows;
    std::vector<Entry<Real>> entries;
    std::vector<double> marginal;
    double slack = 0;
  };

  std::vector<Block> blocks;
  std::vector<double> marginal;  // [T]: the sum of the rows that were kept
  double slack = 0;

  SparseJoint(const GainsArgs& args, const Context& context)
      : blocks(ceil_div(args.configurations, kBlockRows)), marginal(args.points.samples) {
    run_workers(context, std::ssize(blocks), [&] {
      return [&, scratch = Buffer<Entry<Real>>(kBlockRows * args.points.samples + 1)](int64_t b) {
        build(args, b, scratch.get());
      };
    });
    for (const Block& block : blocks) {
      slack += block.slack;
      for (size_t t = 0; t < marginal.size(); ++t) marginal[t] += block.marginal[t];
    }
  }

 private:
  static double mass_up_to(double cutoff, const double* row, int64_t samples) {
    constexpr int lanes = kLanes<double>;
    const Vec<double> limit = splat(cutoff), zero{};
    const auto below = [&](int64_t t) { return load(row + t) <= limit ? load(row + t) : zero; };
    Vec<double> even{}, odd{};
    int64_t t = 0;
    for (; t + 2 * lanes <= samples; t += 2 * lanes) even += below(t), odd += below(t + lanes);
    double mass = sum_lanes(even + odd);
    for (; t < samples; ++t) mass += row[t] <= cutoff ? row[t] : 0;
    return mass;
  }

  void build(const GainsArgs& args, int64_t b, Entry<Real>* scratch) {
    const int64_t samples = args.points.samples;
    // h(f) <= f (1 - ln f), so a tail of mass d costs at most d (reach + ln(w / d)).
    const double reach = 1 + std::log(double(std::min(samples, args.points.classes)));
    Block& block = blocks[b];
    block.marginal.resize(samples);
    uint32_t size = 0;
    const int64_t end = std::min(args.configurations, (b + 1) * kBlockRows);
    for (int64_t m = b * kBlockRows; m < end; ++m) {
      const double* row = args.joint + m * samples;
      const double weight = mass_up_to(2, row, samples);
      if (weight < 1e-30) continue;
      // Half of the tolerance is shared out by weight, and half evenly.
      const double budget = args.tolerance / 2 * (weight + 1 / double(args.configurations));
      if (weight * reach <= budget) {
        block.slack += weight * reach;
        continue;
      }
      double cutoff = 0, tail = 0;
      if (budget > 0) {
        // This solves cost(d) = budget from below.
        const double odds = reach + std::log(weight / budget);
        const double allowed = budget / (odds + std::log(2 * odds));
        for (cutoff = allowed / 2; (tail = mass_up_to(cutoff, row, samples)) > allowed;) {
          cutoff /= 3;
        }
        if (tail > 0) block.slack += tail * (reach + std::log(weight) - std::log(tail));
      }
      const double kept = weight - tail, scale = 1 / kept;
      const uint32_t begin = size;
      for (int64_t t = 0; t < samples; ++t) {
        scratch[size] = {Real(row[t] * scale), Entry<Real>::offset_of(t)};
        size += row[t] > cutoff;
      }
      if (size - begin < 2) {  // A settled posterior has nothing left to learn.
        size = begin;
        continue;
      }
      block.rows.push_back({size, Real(kept)});
      for (int64_t t = 0; t < samples; ++t) block.marginal[t] += row[t] > cutoff ? row[t] : 0;
    }
    block.entries.assign(scratch, scratch + size);
  }
};

}  // namespace flashbald::FB_ISA
