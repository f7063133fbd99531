#pragma once

#include <cfloat>

#include "formulas/formula.hpp"
#include "schema/logic.hpp"

namespace nbla::formulas {

template <class Condition> NBLA_INLINE auto one_where(Condition condition) { return select(condition, 1, 0); }

struct LogicalAnd : schema::LogicalAnd {
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return one_where(x0 != 0 && x1 != 0); }
};

struct LogicalOr : schema::LogicalOr {
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return one_where(x0 != 0 || x1 != 0); }
};

struct LogicalXor : schema::LogicalXor {
  template <class V> NBLA_INLINE V value(V x0, V x1) const {
    return one_where((x0 != 0 && x1 == 0) || (x0 == 0 && x1 != 0));
  }
};

struct LogicalAndScalar : schema::LogicalAndScalar {
  template <class V> NBLA_INLINE V value(V x) const { return val ? one_where(x != 0) : V(0); }
};

struct LogicalOrScalar : schema::LogicalOrScalar {
  template <class V> NBLA_INLINE V value(V x) const { return val ? V(1) : one_where(x != 0); }
};

struct LogicalXorScalar : schema::LogicalXorScalar {
  template <class V> NBLA_INLINE V value(V x) const { return one_where(val ? x == 0 : x != 0); }
};

struct LogicalNot : schema::LogicalNot {
  template <class V> NBLA_INLINE V value(V x) const { return one_where(x == 0); }
};

struct Equal : schema::Equal {
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return one_where(x0 == x1); }
};

struct NotEqual : schema::NotEqual {
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return one_where(x0 != x1); }
};

struct GreaterEqual : schema::GreaterEqual {
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return one_where(x0 >= x1); }
};

struct Greater : schema::Greater {
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return one_where(x0 > x1); }
};

struct LessEqual : schema::LessEqual {
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return one_where(x0 <= x1); }
};

struct Less : schema::Less {
  template <class V> NBLA_INLINE V value(V x0, V x1) const { return one_where(x0 < x1); }
};

struct EqualScalar : schema::EqualScalar {
  template <class V> NBLA_INLINE V value(V x) const { return one_where(x == val); }
};

struct NotEqualScalar : schema::NotEqualScalar {
  template <class V> NBLA_INLINE V value(V x) const { return one_where(x != val); }
};

struct GreaterEqualScalar : schema::GreaterEqualScalar {
  template <class V> NBLA_INLINE V value(V x) const { return one_where(x >= val); }
};

struct GreaterScalar : schema::GreaterScalar {
  template <class V> NBLA_INLINE V value(V x) const { return one_where(x > val); }
};

struct LessEqualScalar : schema::LessEqualScalar {
  template <class V> NBLA_INLINE V value(V x) const { return one_where(x <= val); }
};

struct LessScalar : schema::LessScalar {
  template <class V> NBLA_INLINE V value(V x) const { return one_where(x < val); }
};

struct IsNaN : schema::IsNaN {
  template <class V> NBLA_INLINE V value(V x) const { return one_where(is_nan(x)); }
};

struct IsInf : schema::IsInf {
  template <class V> NBLA_INLINE V value(V x) const { return one_where(abs(x) > FLT_MAX); }
};

struct ResetNaN : schema::ResetNaN {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return select(is_nan(x), val, x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return select(is_nan(x), 0, dy); }
};

struct ResetInf : schema::ResetInf {
  static constexpr GradReads grad_reads{Reads::x};
  template <class V> NBLA_INLINE V value(V x) const { return select(abs(x) > FLT_MAX, val, x); }
  template <class V> NBLA_INLINE V grad(V dy, V x) const { return select(abs(x) > FLT_MAX, 0, dy); }
};

struct Select : schema::Select {
  static constexpr GradReads grad_reads{Reads::nothing, Reads::x0, Reads::x0};
  template <class V> NBLA_INLINE V value(V condition, V x_true, V x_false) const {
    return select(condition != 0, x_true, x_false);
  }
  template <class V> NBLA_INLINE V grad1(V dy, V condition) const { return select(condition != 0, dy, 0); }
  template <class V> NBLA_INLINE V grad2(V dy, V condition) const { return select(condition != 0, 0, dy); }
};

}  // namespace nbla::formulas
