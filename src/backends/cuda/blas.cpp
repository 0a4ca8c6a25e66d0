#include "backends/cuda/blas.h"

#include <cublasLt.h>

#include <array>
#include <map>

#include "backends/cuda/shared_library.h"
#include "base/error.h"

namespace yoke::cuda {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;

struct BlasFunctions {
  SharedLibrary library{fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR)};
  decltype(cublasLtCreate)* create = YOKE_FIND(cublasLtCreate);
  decltype(cublasLtGetVersion)* version = YOKE_FIND(cublasLtGetVersion);
  decltype(cublasLtDestroy)* destroy = YOKE_FIND(cublasLtDestroy);
  decltype(cublasLtGetStatusString)* describe = YOKE_FIND(cublasLtGetStatusString);
  decltype(cublasLtMatmulDescInit_internal)* init_product = YOKE_FIND(cublasLtMatmulDescInit_internal);
  decltype(cublasLtMatmulDescSetAttribute)* set_product = YOKE_FIND(cublasLtMatmulDescSetAttribute);
  decltype(cublasLtMatrixLayoutInit_internal)* init_layout = YOKE_FIND(cublasLtMatrixLayoutInit_internal);
  decltype(cublasLtMatmulPreferenceInit_internal)* init_wishes = YOKE_FIND(cublasLtMatmulPreferenceInit_internal);
  decltype(cublasLtMatmulPreferenceSetAttribute)* set_wish = YOKE_FIND(cublasLtMatmulPreferenceSetAttribute);
  decltype(cublasLtMatmulAlgoGetHeuristic)* choose = YOKE_FIND(cublasLtMatmulAlgoGetHeuristic);
  decltype(cublasLtMatmul)* multiply = YOKE_FIND(cublasLtMatmul);
};

const BlasFunctions& functions() {
  static const BlasFunctions kFunctions;
  return kFunctions;
}

void require(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed while {}: {}", action, functions().describe(status));
}

// cuBLAS is column-major, so it sees each of our matrices transposed.
cublasLtMatrixLayoutOpaque_t layout_of(View view, int rows, int columns) {
  cublasLtMatrixLayoutOpaque_t layout{};
  require(functions().init_layout(&layout, sizeof layout, view.narrow ? CUDA_R_16BF : CUDA_R_32F, columns, rows,
                                  view.pitch),
          "describing a matrix");
  return layout;
}

}  // namespace

struct Blas::State {
  cudaStream_t stream;
  Memory workspace = Memory::on_device(kWorkspaceBytes, "cuBLASLt's workspace");
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDescOpaque_t product{};
  cublasLtMatmulPreferenceOpaque_t wishes{};
  std::map<std::array<int, 8>, cublasLtMatmulAlgo_t> algorithms{};
};

bool Blas::is_available() { return !acts_modestly() && functions().library.is_whole(); }

size_t Blas::version() { return functions().version(); }

Blas::Blas(const Stream& stream) : state_(new State{stream.get()}) {
  const BlasFunctions& f = functions();
  require(f.init_product(&state_->product, sizeof state_->product, CUBLAS_COMPUTE_32F, CUDA_R_32F), "starting");
  const cublasOperation_t transposed = CUBLAS_OP_T;
  require(f.set_product(&state_->product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed), "starting");
  require(f.init_wishes(&state_->wishes, sizeof state_->wishes), "starting");
  const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    require(f.set_wish(&state_->wishes, attribute, &value, sizeof value), "starting");
  };
  wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto matrix : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    wish(matrix, uint32_t{16});
  }
  require(f.create(&state_->handle), "starting");
}

Blas::~Blas() { functions().destroy(state_->handle); }

void Blas::multiply(View weights, int rows, int columns, View in, int tokens, View out, float scale) {
  State& s = *state_;
  auto a = layout_of(weights, rows, columns), b = layout_of(in, tokens, columns), c = layout_of(out, tokens, rows);
  const std::array key{rows, columns, tokens, weights.pitch, in.pitch, out.pitch, int{in.narrow}, int{out.narrow}};
  constexpr size_t kMostRemembered = 4096;
  if (s.algorithms.size() == kMostRemembered) s.algorithms.clear();
  auto known = s.algorithms.find(key);
  if (known == s.algorithms.end()) {
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    require(functions().choose(s.handle, &s.product, &a, &b, &c, &c, &s.wishes, 1, &best, &found), "choosing a kernel");
    if (found == 0) fail("cuBLASLt has no kernel for {} tokens and a matrix of {} by {}", tokens, rows, columns);
    known = s.algorithms.emplace(key, best.algo).first;
  }
  const float zero = 0;
  require(functions().multiply(s.handle, &s.product, &scale, weights.data, &a, in.data, &b, &zero, out.data, &c,
                               out.data, &c, &known->second, s.workspace.data(), kWorkspaceBytes, s.stream),
          "multiplying");
}

}  // namespace yoke::cuda
