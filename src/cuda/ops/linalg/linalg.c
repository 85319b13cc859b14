// The CUDA backend's steps of linear algebra.
#include "cuda/operations.h"
#include "cuda/ops/hopper.h"
#include "cuda/ops/linalg/solver.h"
#include "cuda/runtime.h"
#include "kernels/linalg/launchers.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static LinalgGpu gpu_of(const Device *device) {
  const CudaDevice *gpu = cuda_device(device);
  return (LinalgGpu){gpu->multiprocessors, gpu->shared_bytes, gpu->cooperates,
                     check_hopper(device) == STATUS_OK};
}

#define DEFINE_RUN(name, doing)                                                                   \
  static Status run_##name(const Launch *launch, const void *plan) {                              \
    LinalgQueue queue = {gpu_of(launch->device), launch->stream, launch->scratch, launch->fault}; \
    return cuda_check(launch->device, launch_##name(plan, &queue), doing);                        \
  }
DEFINE_RUN(cholesky, "starting a Cholesky factorization")
DEFINE_RUN(substitution, "solving with a triangle")
DEFINE_RUN(lu, "starting an LU factorization")
DEFINE_RUN(lu_result, "examining LU factors")
DEFINE_RUN(qr, "starting a QR factorization")
DEFINE_RUN(finite, "examining a matrix")
DEFINE_RUN(jacobi, "finding eigenvalues or singular values")

static Status prepare_cholesky(const Device *device, const void *plan, Preparation *preparation) {
  return ((const CholeskyPlan *)plan)->n <= LARGEST_TRIANGLE ? STATUS_OK : STATUS_DECLINED;
}

static Status prepare_substitution(const Device *device, const void *plan,
                                   Preparation *preparation) {
  preparation->scratch_bytes = substitution_scratch_bytes(plan);
  return substitution_fits(plan, gpu_of(device)) ? STATUS_OK : STATUS_DECLINED;
}

static Status prepare_lu(const Device *device, const void *plan, Preparation *preparation) {
  preparation->scratch_bytes = lu_scratch_bytes(plan, gpu_of(device));
  return STATUS_OK;
}

static Status prepare_lu_result(const Device *device, const void *plan, Preparation *preparation) {
  preparation->scratch_bytes = lu_result_scratch_bytes(plan);
  return STATUS_OK;
}

static Status prepare_qr(const Device *device, const void *plan, Preparation *preparation) {
  preparation->scratch_bytes = qr_scratch_bytes(plan, gpu_of(device));
  return STATUS_OK;
}

static Status prepare_spectrum(const Device *device, const void *untyped,
                               Preparation *preparation) {
  const SpectrumPlan *plan = untyped;
  if (jacobi_fits(plan, gpu_of(device))) return STATUS_OK;
  return plan->u || !plan->may_wait ? STATUS_DECLINED : solver_prepare(device, plan, preparation);
}

static Status run_spectrum(const Launch *launch, const void *plan) {
  return jacobi_fits(plan, gpu_of(launch->device)) ? run_jacobi(launch, plan)
                                                   : solver_run(launch, plan);
}

const Operation cuda_cholesky = {run_cholesky, prepare_cholesky, .may_fault = any_plan};
const Operation cuda_substitution = {run_substitution, prepare_substitution,
                                     .may_fault = substitution_may_fault};
const Operation cuda_lu = {run_lu, prepare_lu};
const Operation cuda_lu_result = {run_lu_result, prepare_lu_result, .may_fault = any_plan};
const Operation cuda_qr = {run_qr, prepare_qr};
const Operation cuda_finite = {run_finite, .may_fault = any_plan};
const Operation cuda_spectrum = {run_spectrum, prepare_spectrum, .may_fault = any_plan};
