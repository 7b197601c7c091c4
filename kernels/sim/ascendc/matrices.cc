#include "kernels/sim/ascendc/matrices.h"

#include <algorithm>
#include <cstring>

#include "kernels/eval/evaluate.h"
#include "kernels/eval/products.h"
#include "kernels/sim/ascendc/transfers.h"
#include "kernels/sim/engine/cube_tiling.h"
#include "kernels/sim/engine/instruction_set.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

// A matrix as the host works on it: row by row, with no gaps.
struct Dense {
  int64_t size() const { return SizeOf(dtype); }

  DType dtype;
  int64_t rows;
  int64_t columns;
  Data data;
};

absl::StatusOr<DType> DTypeOf(Site site, const char* call, const abi::Matrix& matrix) {
  const absl::StatusOr<DType> dtype = DTypeFromOnnx(matrix.dtype);
  if (dtype.ok()) return *dtype;
  return Mistake(site, "opkiln's ", call, " takes only numbers of whole bytes");
}

absl::Status CheckExtents(Site site, const char* call, int64_t rows, int64_t columns) {
  // More than any core's memory.
  constexpr int64_t kMostElements = 64 << 20;
  if (rows >= 0 && columns >= 0 && rows * columns <= kMostElements) return absl::OkStatus();
  return Mistake(site, call, " has a matrix of ", rows, " by ", columns);
}

Dense Transpose(const Dense& x) {
  Dense turned{x.dtype, x.columns, x.rows, Data(x.data.size())};
  const int64_t size = x.size();
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t column = 0; column < x.columns; ++column) {
      const int64_t from = (row * x.columns + column) * size;
      const int64_t to = (column * x.rows + row) * size;
      std::copy_n(x.data.data() + from, size, turned.data.data() + to);
      turned.data.SetMark(to, size, x.data.WorstOf(from, size));
    }
  }
  return turned;
}

Dense Convert(Dense x, DType dtype) {
  if (x.dtype == dtype) return x;
  const int64_t count = x.rows * x.columns;
  Dense converted{dtype, x.rows, x.columns, Data(count * SizeOf(dtype))};
  if (IsFloat(x.dtype)) {
    eval::Round({x.dtype, x.data.data()}, dtype, dsl::Rounding::kTiesToEven, converted.data.data(),
                count);
  } else {
    eval::Evaluate(Primitive::kCast, dtype, {{x.dtype, x.data.data()}}, converted.data.data(),
                   count);
  }
  converted.data.Inherit(x.data, count);
  return converted;
}

// Visits each run of neighbours in row-major order, with its offset and its size in bytes.
template <typename Visitor>
absl::Status ForRuns(const abi::Matrix& matrix, int64_t batch, const Dense& shape, Visitor visit) {
  const abi::Axis& across = matrix.columns;
  for (int64_t row = 0; row < shape.rows; ++row) {
    const int64_t start = batch * matrix.batch_stride + matrix.rows.OffsetOf(row);
    for (int64_t column = 0, run = 0; column < shape.columns; column += run) {
      run = across.stride != 1
                ? 1
                : std::min(across.block - column % across.block, shape.columns - column);
      RETURN_IF_ERROR(visit((start + across.OffsetOf(column)) * shape.size(), run * shape.size()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Dense> ReadMatrix(Effects& effects, const abi::Matrix& matrix, int64_t batch,
                                 Dense dense) {
  if (matrix.columns.stride != 1 && matrix.rows.stride == 1) {
    ASSIGN_OR_RETURN(const Dense turned, ReadMatrix(effects, matrix.Transposed(), batch,
                                                    {dense.dtype, dense.columns, dense.rows}));
    return Transpose(turned);
  }
  RETURN_IF_ERROR(ForRuns(matrix, batch, dense, [&](int64_t offset, int64_t bytes) {
    return effects.Read(matrix.place, offset, bytes, dense.data).status();
  }));
  return dense;
}

absl::Status WriteMatrix(Effects& effects, const abi::Matrix& matrix, int64_t batch,
                         const Dense& dense) {
  int64_t done = 0;
  return ForRuns(matrix, batch, dense, [&](int64_t offset, int64_t bytes) {
    return effects.Write(matrix.place, offset, bytes, dense.data, std::exchange(done, done + bytes))
        .status();
  });
}

// With further rows and columns of zeros.
Dense Padded(const Dense& x, int64_t rows, int64_t columns) {
  Dense padded{x.dtype, rows, columns};
  const Data zeros(columns * x.size());
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t bytes = row < x.rows ? x.columns * x.size() : 0;
    padded.data.Append(x.data, row * bytes, bytes);
    padded.data.Append(zeros.data(), zeros.size() - bytes);
  }
  return padded;
}

// What the FIX pipe does to sums on their way out.
Dense Finish(Dense x, const abi::MatrixCopy& copy, DType dtype) {
  if (copy.scale != 1 || dtype != x.dtype) x = Convert(std::move(x), DType::kFloat32);
  const auto apply = [&](Primitive primitive, const void* scalar) {
    const eval::Elements other{x.dtype, static_cast<const std::byte*>(scalar), true};
    eval::Evaluate(primitive, x.dtype, {{x.dtype, x.data.data()}, other}, x.data.data(),
                   x.rows * x.columns);
  };
  constexpr int64_t kZero = 0;
  if (copy.scale != 1) apply(Primitive::kMul, &copy.scale);
  if (copy.has_relu) apply(Primitive::kMax, &kZero);
  return Convert(std::move(x), dtype);
}

// A sum is in doubt if any of its terms is.
void InheritDoubts(const Dense& a, const Dense& b, Dense& sums) {
  const int64_t size = sums.size();
  for (int64_t row = 0; !a.data.is_sure() && row < sums.rows; ++row) {
    const int64_t pitch = a.columns * a.size();
    sums.data.SetMark(row * sums.columns * size, sums.columns * size,
                      a.data.WorstOf(row * pitch, pitch));
  }
  if (b.data.is_sure()) return;
  const Dense columns = Transpose(b);
  for (int64_t column = 0; column < sums.columns; ++column) {
    const Mark mark = columns.data.WorstOf(column * b.rows * b.size(), b.rows * b.size());
    for (int64_t row = 0; row < sums.rows; ++row)
      sums.data.SetMark((row * sums.columns + column) * size, size, mark);
  }
}

void AddProducts(const Dense& a, const Dense& b, Dense& sums) {
  const int64_t size = sums.size();
  const int64_t terms = a.columns;
  const int64_t room = RoundUp(sums.rows, eval::kRowsAtOnce);
  const Dense left = Padded(Convert(a, sums.dtype), room, terms);
  const Dense right = Convert(b, sums.dtype);
  Data panel(terms * kCubeLanes * size);
  Data patch(room * kCubeLanes * size);
  for (int64_t first = 0; first < sums.columns; first += kCubeLanes) {
    const int64_t bytes = std::min(kCubeLanes, sums.columns - first) * size;
    const auto wide = [&](int64_t row) { return (row * sums.columns + first) * size; };
    const auto narrow = [&](int64_t row) { return row * kCubeLanes * size; };
    for (int64_t term = 0; term < terms; ++term)
      std::memcpy(panel.data() + narrow(term), right.data.data() + wide(term), bytes);
    for (int64_t row = 0; row < sums.rows; ++row)
      std::memcpy(patch.data() + narrow(row), sums.data.data() + wide(row), bytes);
    eval::AddProducts({sums.dtype, left.data.data(), panel.data(), sums.rows, terms}, patch.data());
    for (int64_t row = 0; row < sums.rows; ++row)
      std::memcpy(sums.data.data() + wide(row), patch.data() + narrow(row), bytes);
  }
  InheritDoubts(a, b, sums);
}

absl::Status CheckFactors(const Core& core, const char* call, DType left, DType right, DType sum) {
  const DType factor = left == DType::kUint8 ? DType::kInt8 : left;
  if (!CubeMultiplies(DefaultSoc(), factor) || SizeOf(left) != SizeOf(right) ||
      (IsFloat(left) && left != right) || IsFloat(left) != IsFloat(sum) || SizeOf(sum) != 4) {
    return Mistake(core.site(), call, " cannot multiply ", Name(left), " and ", Name(right),
                   " into ", Name(sum),
                   ": it takes bytes into int32, and float16, bfloat16 or float32 into float32");
  }
  if (!CubeMultiplies(core.soc(), factor)) {
    core.Report(Finding::Kind::kUnsupported, call, " does not take ", Name(left), " on ",
                core.soc().name);
  }
  return absl::OkStatus();
}

absl::Status CheckSpaces(const Core& core, const abi::Product& product) {
  const std::array wanted{std::pair(&product.c, Space::kL0C), std::pair(&product.a, Space::kL0A),
                          std::pair(&product.b, Space::kL0B)};
  for (const auto& [matrix, space] : wanted) {
    const Space given = SpaceOf(core, matrix->place.local);
    if (given == space) continue;
    return Mistake(core.site(),
                   "Mmad takes tensors at CO1, A2 and B2, in that order, but the one for ",
                   Name(space), " is in the ", Name(given));
  }
  return absl::OkStatus();
}

// What the products are added to.
absl::StatusOr<Dense> StartOfSums(CoreState& state, Effects& effects, const abi::Product& product,
                                  DType dtype) {
  const Dense shape{dtype, product.m, product.n};
  const int64_t bytes = product.m * product.n * SizeOf(dtype);
  if (product.bias != nullptr) {
    ASSIGN_OR_RETURN(const DType given, DTypeOf(state.core.site(), product.name, *product.bias));
    ASSIGN_OR_RETURN(Dense row, ReadMatrix(effects, *product.bias, 0, {given, 1, product.n}));
    row = Convert(std::move(row), dtype);
    Dense sums = shape;
    while (sums.data.size() < bytes) sums.data.Append(row.data, 0, row.data.size());
    return sums;
  }
  if (!product.accumulates) return Dense{dtype, product.m, product.n, Data(bytes)};
  if (product.c.sums_of == nullptr) return ReadMatrix(effects, product.c, 0, shape);
  const Data& earlier = state.sums[product.c.sums_of];
  if (earlier.size() == bytes) return Dense{dtype, product.m, product.n, earlier};
  return Mistake(state.core.site(), product.name,
                 " adds to a tile, but the last one had another shape");
}

absl::StatusOr<Dense> ReadSource(CoreState& state, Effects& effects, const abi::MatrixCopy& copy,
                                 int64_t batch) {
  ASSIGN_OR_RETURN(const DType dtype, DTypeOf(state.core.site(), copy.name, copy.source));
  if (copy.source.sums_of == nullptr)
    return ReadMatrix(effects, copy.source, batch, {dtype, copy.rows, copy.columns});
  const Data& sums = state.sums[copy.source.sums_of];
  if (sums.size() == 0)
    return Mistake(state.core.site(), copy.name, " has no tile to give: call Iterate first");
  return Dense{dtype, copy.rows, copy.columns, sums};
}

}  // namespace

absl::Status RunMatrixCopy(CoreState& state, const abi::MatrixCopy& copy) {
  Core& core = state.core;
  const abi::Matrix& to = copy.destination;
  const bool is_library = copy.source.sums_of != nullptr;
  Pipe pipe = Pipe::kFix;
  if (!is_library) {
    ASSIGN_OR_RETURN(pipe, PipeOfCopy(core, copy.name, copy.source.place, to.place));
    ASSIGN_OR_RETURN(const bool is_here, HasPlaces(core, copy.name, copy.source.place, to.place));
    if (!is_here) return absl::OkStatus();
  }
  if (absl::string_view(copy.name) == "Fixpipe" && !core.soc().core.has_fix_pipe) {
    core.Report(Finding::Kind::kUnsupported, copy.name, " is missing on ", core.soc().name,
                ". Copy from CO1 to CO2 with DataCopy");
  }
  if (is_library || copy.has_unit_flag) core.Order(copy.name, Pipe::kCube, pipe);
  ASSIGN_OR_RETURN(const DType dtype, DTypeOf(core.site(), copy.name, to));
  RETURN_IF_ERROR(CheckExtents(core.site(), copy.name, copy.rows, copy.columns));
  Effects effects = state.Begin(copy.name, pipe);
  if (copy.is_atomic) {
    effects.set_atomic(AtomicMode{Primitive::kAdd, dtype});
  } else if (to.place.is_global) {
    effects.set_atomic(AtomicModeFor(state, copy.name, to.dtype));
  }
  if (!is_library) {
    effects.CheckAligned("destination", to.place);
    effects.CheckAligned("source", copy.source.place);
  }
  for (int64_t batch = 0; batch < copy.batches; ++batch) {
    ASSIGN_OR_RETURN(Dense dense, ReadSource(state, effects, copy, batch));
    dense = Finish(std::move(dense), copy, dtype);
    if (copy.padding_columns > 0)
      dense = Padded(dense, copy.rows, copy.columns + copy.padding_columns);
    RETURN_IF_ERROR(WriteMatrix(effects, to, batch, dense));
  }
  effects.Issue(effects.CopyCycles(copy.batches * copy.rows * copy.columns * SizeOf(dtype)));
  return absl::OkStatus();
}

absl::Status RunProduct(CoreState& state, const abi::Product& product) {
  Core& core = state.core;
  const char* const call = product.name;
  const auto [m, n, k] = std::tuple(product.m, product.n, product.k);
  const bool is_library = product.c.sums_of != nullptr;
  if (!is_library) {
    ASSIGN_OR_RETURN(const bool is_here, HasSpace(core, call, Space::kL0C));
    if (!is_here) return absl::OkStatus();
    RETURN_IF_ERROR(CheckSpaces(core, product));
  }
  ASSIGN_OR_RETURN(const DType left, DTypeOf(core.site(), call, product.a));
  ASSIGN_OR_RETURN(const DType right, DTypeOf(core.site(), call, product.b));
  ASSIGN_OR_RETURN(const DType sum, DTypeOf(core.site(), call, product.c));
  RETURN_IF_ERROR(CheckFactors(core, call, left, right, sum));
  RETURN_IF_ERROR(CheckExtents(core.site(), call, m, k));
  RETURN_IF_ERROR(CheckExtents(core.site(), call, k, n));
  if (m * n * SizeOf(sum) > core.soc().l0c_bytes) {
    return Mistake(core.site(), call, "'s tile of ", m, " by ", n, " sums does not fit the ",
                   core.soc().l0c_bytes, " bytes of L0C");
  }
  if (product.has_unit_flag) core.Order(call, Pipe::kFix, Pipe::kCube);
  // The library copies its own factors in.
  Effects effects = state.Begin(call, is_library ? Pipe::kMte2 : Pipe::kCube);
  ASSIGN_OR_RETURN(const Dense a, ReadMatrix(effects, product.a, 0, {left, m, k}));
  ASSIGN_OR_RETURN(const Dense b, ReadMatrix(effects, product.b, 0, {right, k, n}));
  ASSIGN_OR_RETURN(Dense sums, StartOfSums(state, effects, product, sum));
  AddProducts(a, b, sums);
  const int64_t cycles = CostModel::Cube(CeilDiv(m, kFractalSide) * CeilDiv(n, kFractalSide) *
                                         CeilDiv(k, FractalTerms(left)));
  if (!is_library) {
    RETURN_IF_ERROR(WriteMatrix(effects, product.c, 0, sums));
    effects.Issue(cycles);
    return absl::OkStatus();
  }
  effects.Issue(effects.CopyCycles(a.data.size() + b.data.size()));
  core.Order(call, Pipe::kMte2, Pipe::kCube);
  state.Begin(call, Pipe::kCube).Issue(cycles);
  state.sums[product.c.sums_of] = std::move(sums.data);
  return absl::OkStatus();
}

}  // namespace opkiln::sim
