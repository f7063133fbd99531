// Ops that need no kernel of their own.
#include "core/copy.hpp"
#include "cuda/kernel.hpp"
#include "schema/diagonal.hpp"
#include "schema/fourier.hpp"
#include "schema/padding.hpp"
#include "schema/range.hpp"
#include "schema/shape.hpp"
#include "schema/typed.hpp"
#include "schema/warp.hpp"

namespace nbla::cuda {
namespace {

// Its `run` only copies and fills, which work on any device.
OpPtr as_it_is(const Request& request) { return request.op; }

OpPtr unless_to_bfloat16(const Request& request) {
  return request.op->as<schema::TypedCast>()->dtype == "bfloat16" ? nullptr : request.op;
}

// Values that follow from arguments and shapes alone are a constant. The host works it out, and sends it.
class Table final : public DeviceKernel {
 public:
  using DeviceKernel::DeviceKernel;

  static OpPtr make(const Request& request) { return std::make_shared<Table>(request); }

  void run(const Call& call) const override {
    const Tensor values = Tensor::empty(Layout::dense(call.out[0].shape), call.out[0].dtype);
    Call on_host = call;
    on_host.out[0] = values;
    op().run(on_host);
    copy(values, call.out[0]);
  }
};

void write_scalar(Gpu&, const schema::Scalar& args, const Call& call) { fill(call.out[0], args.val); }

}  // namespace

NBLA_KERNEL_MAKER(Cast, as_it_is)
NBLA_KERNEL_MAKER(Concatenate, as_it_is)
NBLA_KERNEL_MAKER(Extend, as_it_is)
NBLA_KERNEL_MAKER(Unslice, as_it_is)
NBLA_KERNEL_MAKER(TypedReinterpret, as_it_is)
NBLA_KERNEL_MAKER(TypedCast, unless_to_bfloat16)

NBLA_KERNEL_MAKER(Arange, Table::make)
NBLA_KERNEL_MAKER(Band, Table::make)
NBLA_KERNEL_MAKER(CosineWindow, Table::make)
NBLA_KERNEL_MAKER(InverseEnvelope, Table::make)
NBLA_KERNEL_MAKER(Linspace, Table::make)
NBLA_KERNEL_MAKER(PixelGrid, Table::make)
NBLA_KERNEL_MAKER(Shape, Table::make)

NBLA_DEVICE_KERNEL(Scalar, write_scalar)

}  // namespace nbla::cuda
