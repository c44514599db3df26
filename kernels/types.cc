#include "kernels/types.h"

#include <cstdint>

namespace huddle::kernels {
namespace {

enum class Kind { kUnknown, kFloating, kInteger, kBool, kOnlyMoved };

struct Facts {
  std::string_view name;
  std::size_t bytes = 0;
  Kind kind = Kind::kUnknown;
};

Facts facts(huddle_dtype dtype) {
  switch (dtype) {
    case HUDDLE_FLOAT16:
      return {"float16", 2, Kind::kFloating};
    case HUDDLE_BFLOAT16:
      return {"bfloat16", 2, Kind::kFloating};
    case HUDDLE_FLOAT32:
      return {"float32", 4, Kind::kFloating};
    case HUDDLE_FLOAT64:
      return {"float64", 8, Kind::kFloating};
    case HUDDLE_INT8:
      return {"int8", 1, Kind::kInteger};
    case HUDDLE_INT16:
      return {"int16", 2, Kind::kInteger};
    case HUDDLE_INT32:
      return {"int32", 4, Kind::kInteger};
    case HUDDLE_INT64:
      return {"int64", 8, Kind::kInteger};
    case HUDDLE_UINT8:
      return {"uint8", 1, Kind::kInteger};
    case HUDDLE_UINT16:
      return {"uint16", 2, Kind::kInteger};
    case HUDDLE_UINT32:
      return {"uint32", 4, Kind::kInteger};
    case HUDDLE_UINT64:
      return {"uint64", 8, Kind::kInteger};
    case HUDDLE_BOOL:
      return {"bool", 1, Kind::kBool};
    case HUDDLE_FLOAT8_E4M3FN:
      return {"float8_e4m3fn", 1, Kind::kOnlyMoved};
    case HUDDLE_FLOAT8_E4M3FNUZ:
      return {"float8_e4m3fnuz", 1, Kind::kOnlyMoved};
    case HUDDLE_FLOAT8_E5M2:
      return {"float8_e5m2", 1, Kind::kOnlyMoved};
    case HUDDLE_FLOAT8_E5M2FNUZ:
      return {"float8_e5m2fnuz", 1, Kind::kOnlyMoved};
    case HUDDLE_FLOAT8_E8M0FNU:
      return {"float8_e8m0fnu", 1, Kind::kOnlyMoved};
  }
  return {};
}

}  // namespace

std::vector<huddle_dtype> reducible_dtypes() {
  std::vector<huddle_dtype> dtypes;
  for (int number = 1; is_defined(HUDDLE_SUM, static_cast<huddle_dtype>(number)); ++number) {
    dtypes.push_back(static_cast<huddle_dtype>(number));
  }
  return dtypes;
}

std::size_t element_bytes(huddle_dtype dtype) { return facts(dtype).bytes; }

bool is_floating(huddle_dtype dtype) { return facts(dtype).kind == Kind::kFloating; }

std::string_view name(huddle_dtype dtype) { return facts(dtype).name; }

std::string_view name(huddle_op op) {
  switch (op) {
    case HUDDLE_SUM:
      return "sum";
    case HUDDLE_PRODUCT:
      return "product";
    case HUDDLE_MIN:
      return "min";
    case HUDDLE_MAX:
      return "max";
    case HUDDLE_AVG:
      return "avg";
    case HUDDLE_PREMUL_SUM:
      return "premul_sum";
    case HUDDLE_BAND:
      return "band";
    case HUDDLE_BOR:
      return "bor";
    case HUDDLE_BXOR:
      return "bxor";
  }
  return {};
}

bool is_defined(huddle_op op, huddle_dtype dtype) {
  const Kind kind = facts(dtype).kind;
  switch (op) {
    case HUDDLE_SUM:
    case HUDDLE_PRODUCT:
    case HUDDLE_MIN:
    case HUDDLE_MAX:
      return kind != Kind::kUnknown && kind != Kind::kOnlyMoved;
    case HUDDLE_AVG:
    case HUDDLE_PREMUL_SUM:
      return kind == Kind::kFloating || kind == Kind::kInteger;
    case HUDDLE_BAND:
    case HUDDLE_BOR:
    case HUDDLE_BXOR:
      return kind == Kind::kInteger || kind == Kind::kBool;
  }
  return false;
}

bool is_valid_scale(double scale, huddle_dtype dtype) {
  const Kind kind = facts(dtype).kind;
  if (kind != Kind::kInteger) return kind == Kind::kFloating;
  return scale >= -0x1p63 && scale < 0x1p63 &&
         static_cast<double>(static_cast<std::int64_t>(scale)) == scale;
}

}  // namespace huddle::kernels
