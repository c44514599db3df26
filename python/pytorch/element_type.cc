#include "python/pytorch/element_type.h"

#include <optional>

#include "python/pytorch/errors.h"
#include "python/pytorch/releases.h"

namespace huddle::pytorch {
namespace {

using c10d::ReduceOp;

constexpr std::pair<at::ScalarType, huddle_dtype> kDtypes[] = {
    {at::kFloat, HUDDLE_FLOAT32},
    {at::kBFloat16, HUDDLE_BFLOAT16},
    {at::kHalf, HUDDLE_FLOAT16},
    {at::kDouble, HUDDLE_FLOAT64},
    {at::kChar, HUDDLE_INT8},
    {at::kShort, HUDDLE_INT16},
    {at::kInt, HUDDLE_INT32},
    {at::kLong, HUDDLE_INT64},
    {at::kByte, HUDDLE_UINT8},
    {at::kUInt16, HUDDLE_UINT16},
    {at::kUInt32, HUDDLE_UINT32},
    {at::kUInt64, HUDDLE_UINT64},
    {at::kBool, HUDDLE_BOOL},
    {at::kFloat8_e4m3fn, HUDDLE_FLOAT8_E4M3FN},
    {at::kFloat8_e4m3fnuz, HUDDLE_FLOAT8_E4M3FNUZ},
    {at::kFloat8_e5m2, HUDDLE_FLOAT8_E5M2},
    {at::kFloat8_e5m2fnuz, HUDDLE_FLOAT8_E5M2FNUZ},
    {at::kFloat8_e8m0fnu, HUDDLE_FLOAT8_E8M0FNU},
};

constexpr std::pair<ReduceOp::RedOpType, huddle_op> kOps[] = {
    {ReduceOp::SUM, HUDDLE_SUM},
    {ReduceOp::AVG, HUDDLE_AVG},
    {ReduceOp::PRODUCT, HUDDLE_PRODUCT},
    {ReduceOp::MIN, HUDDLE_MIN},
    {ReduceOp::MAX, HUDDLE_MAX},
    {ReduceOp::BAND, HUDDLE_BAND},
    {ReduceOp::BOR, HUDDLE_BOR},
    {ReduceOp::BXOR, HUDDLE_BXOR},
    {ReduceOp::PREMUL_SUM, HUDDLE_PREMUL_SUM},
};

template <class Key, class Value, std::size_t kSize>
std::optional<Value> look_up(const std::pair<Key, Value> (&table)[kSize], Key key) {
  for (const auto& row : table) {
    if (row.first == key) return row.second;
  }
  return std::nullopt;
}

}  // namespace

ElementType::ElementType(at::ScalarType type) : type_(type) {
  const auto known = look_up(kDtypes, c10::toRealValueType(type));
  opaque_ = !known;
  const std::size_t width = c10::elementSize(type);
  if (opaque_ && (width > 2 || c10::isComplexType(type) || c10::isQIntType(type))) {
    reject("a tensor of ", dtype_name(type), ", which Huddle does not support");
  }
  dtype_ = known.value_or(width == 1 ? HUDDLE_UINT8 : HUDDLE_UINT16);
}

huddle_op ElementType::op(const ReduceOp& op) const {
  const auto known = look_up(kOps, op.op_);
  if (!known) reject("the unknown ReduceOp ", static_cast<int>(op.op_));
  if (opaque_) reject("a tensor of ", dtype_name(type_), ", which can be moved but not reduced");
  const bool is_linear =
      *known == HUDDLE_SUM || *known == HUDDLE_AVG || *known == HUDDLE_PREMUL_SUM;
  if (c10::isComplexType(type_) && !is_linear) {
    reject("a tensor of ", dtype_name(type_), ", which takes only SUM, AVG and PREMUL_SUM");
  }
  return *known;
}

double scale_of(const ReduceOp& op) {
  if (op.op_ != ReduceOp::PREMUL_SUM) return 1;
  const auto* factor = static_cast<const PreMulSumSupplement*>(op.supplement_.get());
  if (factor == nullptr) reject("PREMUL_SUM with no factor");
  if (!factor->tensor_factor.defined()) return factor->double_factor;
  if (factor->tensor_factor.is_complex()) reject("PREMUL_SUM with a complex factor");
  return factor->tensor_factor.item<double>();
}

std::string dtype_name(at::ScalarType type) { return std::string(c10::getDtypeNames(type).first); }

}  // namespace huddle::pytorch
