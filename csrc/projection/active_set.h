// Lawson and Hanson's active-set method, by exchanges in a tableau, for the CPU and the GPU.
//
// With u = v - margin and P = gram + ridge I, the objective's slope is s = P u + b. A variable is
// bound (u = 0) or free (s = 0). Row i of the tableau expresses the other one of u[i] and s[i] in
// those held at zero, so its last column is the solution for the present free set, and freeing or
// binding a variable is one rank-one update. u stays feasible and the objective never rises.
//
// A Team shares the work: `rank` and `size` split a vector, and `row`, `rows`, `lane` and `lanes`
// split a matrix. All members take the same decisions, from the same numbers.
#pragma once

#include <cmath>

#include "common/shape.h"

namespace cgl::CGL_BACKEND {

class ActiveSet {
 public:
  ActiveSet(const Tensor& gram, const Tensor& products, double margin, double ridge,
            const Tensor& coefficients, const Tensor& workspace)
      : t_(products.shape[0]), margin_(margin), ridge_(ridge) {
    CGL_CHECK(std::isfinite(margin) && ridge >= 0, "margin must be finite and ridge at least 0");
    products_ = shaped<double>(products, "products", {t_});
    gram_ = shaped<double>(gram, "gram", {t_, t_});
    u_ = shaped<double>(coefficients, "coefficients", {t_});
    tableau_ = shaped<double>(workspace, "workspace", {t_ + 4, t_ + 1});
    pivot_row_ = &at(t_, 0), pivot_column_ = &at(t_ + 1, 0);
    free_ = &at(t_ + 2, 0), noise_ = &at(t_ + 3, 0);
  }

  template <class Team>
  CGL_HOST_DEVICE void solve(const Team& team) const {
    bool opposed = false;
    for (int64_t i = 0; i < t_; ++i) opposed |= products_[i] < 0;
    for (int64_t i = team.rank; i < t_; i += team.size) u_[i] = 0;
    if (!opposed) return;
    fill(team);
    // Exact arithmetic ends after about t exchanges; the limit only stops a cycle from rounding.
    for (int64_t exchanges = 0; exchanges < 10 * t_; ++exchanges) {
      int64_t next = move(team);
      if (next < 0) next = best_to_free();
      if (next < 0) break;
      exchange(team, next);
    }
    team.wait();
    for (int64_t i = team.rank; i < t_; i += team.size) u_[i] += margin_;
  }

 private:
  static constexpr double kRounding = 1e-14;

  CGL_HOST_DEVICE double& at(int64_t i, int64_t j) const { return tableau_[i * (t_ + 1) + j]; }

  template <class Team>
  CGL_HOST_DEVICE void fill(const Team& team) const {
    for (int64_t i = team.rank; i < t_; i += team.size) {
      double slope = products_[i], size = std::fabs(slope);
      for (int64_t j = 0; j < t_; ++j) {
        at(i, j) = gram_[i * t_ + j] + (i == j ? ridge_ : 0);
        slope += margin_ * at(i, j), size += std::fabs(margin_ * at(i, j));
      }
      at(i, t_) = slope, free_[i] = 0, noise_[i] = kRounding * size;
    }
    team.wait();
  }

  // Moves u towards the free set's solution. Returns the variable whose bound stopped it, or -1.
  template <class Team>
  CGL_HOST_DEVICE int64_t move(const Team& team) const {
    int64_t blocked = -1;
    double step = 1;
    for (int64_t i = 0; i < t_; ++i) {
      if (free_[i] == 0 || at(i, t_) >= 0) continue;
      const double room = u_[i] / (u_[i] - at(i, t_));
      if (room <= step) step = room, blocked = i;
    }
    team.wait();
    for (int64_t i = team.rank; i < t_; i += team.size) {
      if (free_[i] == 0) continue;
      u_[i] = i == blocked ? 0 : std::fmax(0.0, (1 - step) * u_[i] + step * at(i, t_));
    }
    return blocked;
  }

  // The bound variable whose release gains most, or -1. A true pivot is at least the ridge: one
  // that rounding has eaten belongs to a gradient that the free ones already span.
  CGL_HOST_DEVICE int64_t best_to_free() const {
    int64_t best = -1;
    double most = 0;
    for (int64_t i = 0; i < t_; ++i) {
      const double slope = at(i, t_), pivot = at(i, i);
      if (free_[i] != 0 || slope >= -noise_[i]) continue;
      if (pivot <= ridge_ / 2 + 100 * kRounding * gram_[i * t_ + i]) continue;
      const double gain = slope * slope / pivot;
      if (gain > most) most = gain, best = i;
    }
    return best;
  }

  template <class Team>
  CGL_HOST_DEVICE void exchange(const Team& team, int64_t p) const {
    const double inverse = 1 / at(p, p);
    for (int64_t j = team.rank; j <= t_; j += team.size) {
      pivot_row_[j] = j == p ? inverse : -at(p, j) * inverse;
      if (j < t_) pivot_column_[j] = j == p ? 1 : at(j, p);
    }
    team.wait();
    if (team.rank == 0) free_[p] = 1 - free_[p];
    for (int64_t i = team.row; i < t_; i += team.rows) {
      double* const row = &at(i, 0);
      const double factor = pivot_column_[i];
      for (int64_t j = team.lane; j <= t_; j += team.lanes) {
        const double before = row[j];
        row[j] = (i == p || j == p ? 0 : before) + factor * pivot_row_[j];
      }
    }
    team.wait();
  }

  int64_t t_;
  double margin_, ridge_;
  const double *gram_, *products_;
  double *u_, *tableau_, *pivot_row_, *pivot_column_;
  double* free_;   // 1 or 0
  double* noise_;  // the rounding error of each slope
};

}  // namespace cgl::CGL_BACKEND
