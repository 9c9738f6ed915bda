// Autograd asks the CUDA driver for devices and streams from C++, where Python cannot answer.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

using namespace c10;

static const Device kDevice(kCUDA, 0);

struct OneDeviceGuard : impl::NoOpDeviceGuardImpl<kCUDA> {
  Device getDevice() const override { return kDevice; }
  Device exchangeDevice(Device) const override { return kDevice; }
  Stream getStream(Device) const noexcept override { return Stream(Stream::DEFAULT, kDevice); }
  Stream exchangeStream(Stream) const noexcept override { return getStream(kDevice); }
  void record(void**, const Stream&, const DeviceIndex, const EventFlag) const override {}
  void block(void*, const Stream&) const override {}
};

extern "C" void install_guard() { impl::DeviceGuardImplRegistrar(kCUDA, new OneDeviceGuard); }

namespace at {
struct ReadyHooks : CUDAHooksInterface {
  explicit ReadyHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
};
C10_REGISTER_CLASS_WITH_PRIORITY(CUDAHooksRegistry, CUDAHooks, REGISTRY_PREFERRED, ReadyHooks);
}  // namespace at
