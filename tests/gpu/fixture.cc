#include "tests/gpu/fixture.h"

#include <dlfcn.h>
#include <sys/stat.h>

#include <cstring>
#include <filesystem>
#include <fstream>

namespace huddle::harness {
namespace {

constexpr std::size_t kMargin = 512;
constexpr std::byte kPaint{0xa5};

/// The double's check for leaks. It is null with the real driver.
auto* const kCheckLeaks =
    reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "cuda_double_check_leaks"));

CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace

GpuTest::GpuTest() {
  Dl_info library{};
  if (kCheckLeaks == nullptr || dladdr(reinterpret_cast<void*>(kCheckLeaks), &library) == 0) return;
  // Let the daemons' helpers find the double too, also when they run as another user.
  std::string path = std::filesystem::path(library.dli_fname).parent_path();
  if (const char* before = std::getenv("LD_LIBRARY_PATH")) path += concat(":", before);
  setenv("LD_LIBRARY_PATH", path.c_str(), 1);
  setenv(cuda_double::kWorldVariable, folder_.path().c_str(), 1);
  unsetenv("CUDA_VISIBLE_DEVICES");
  chmod(folder_.path().c_str(), 0777);
  world = &cuda_double::World::in(folder_.path());
}

GpuTest::~GpuTest() {
  if (world != nullptr) {
    EXPECT_EQ(world->take_violations(), "");
  }
}

Gpu::Current::~Current() {
  CUcontext popped = nullptr;
  EXPECT_CUDA(cuCtxPopCurrent(&popped));
}

Gpu::Gpu(int ordinal) {
  int count = 0;
  if (cuInit(0) != CUDA_SUCCESS || cuDeviceGetCount(&count) != CUDA_SUCCESS || count == 0) {
    throw std::runtime_error("there is no GPU");
  }
  device_ = ordinal % count;
  EXPECT_CUDA(cuDevicePrimaryCtxRetain(&context_, device_));
  const Current current(*this);
  EXPECT_CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  options.stream = stream;
}

Gpu::~Gpu() {
  {
    const Current current(*this);
    cuStreamDestroy(stream);
  }
  cuDevicePrimaryCtxRelease(device_);
}

void Gpu::copy(const void* to, const void* from, std::size_t bytes) const {
  const Current current(*this);
  EXPECT_CUDA(cuMemcpyAsync(address(to), address(from), bytes, stream));
}

void Gpu::finish() const {
  const Current current(*this);
  EXPECT_CUDA(cuStreamSynchronize(stream));
}

void Gpu::hold_until(const Milestone& milestone) const {
  const Current current(*this);
  const auto wait = [](void* it) { static_cast<const Milestone*>(it)->await(); };
  EXPECT_CUDA(cuLaunchHostFunc(stream, wait, const_cast<Milestone*>(&milestone)));
}

Array::Array(const Gpu& gpu, MemoryKind kind, std::size_t count, std::size_t skew_bytes)
    : gpu_(gpu),
      kind_(kind),
      count_(count),
      lead_(kMargin + skew_bytes),
      bytes_(lead_ + count * sizeof(std::uint32_t) + kMargin) {
  const Gpu::Current current(gpu);
  auto* device = reinterpret_cast<CUdeviceptr*>(&block_);
  switch (kind) {
    case MemoryKind::kDevice:
      EXPECT_CUDA(cuMemAlloc(device, bytes_));
      break;
    case MemoryKind::kManaged:
      EXPECT_CUDA(cuMemAllocManaged(device, bytes_, CU_MEM_ATTACH_GLOBAL));
      break;
    case MemoryKind::kPooled:
      EXPECT_CUDA(cuMemAllocAsync(device, bytes_, gpu.stream));
      break;
    case MemoryKind::kHost:
      block_ = new std::byte[bytes_];
      break;
    case MemoryKind::kShared:
      EXPECT_OK(huddle_alloc(bytes_, reinterpret_cast<void**>(&block_)));
  }
  transfer(block_, std::vector(bytes_, kPaint).data(), bytes_);
}

Array::~Array() {
  const Gpu::Current current(gpu_);
  if (kind_ == MemoryKind::kHost) {
    delete[] block_;
  } else if (kind_ == MemoryKind::kShared) {
    huddle_free(block_);
  } else {
    if (!is_freed_unannounced) huddle_device_forget(block_);
    cuMemFree(address(block_));
  }
}

void Array::transfer(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  if (kind_ == MemoryKind::kHost || kind_ == MemoryKind::kShared) {
    std::memcpy(to, from, bytes);
    return;
  }
  gpu_.copy(to, from, bytes);
  gpu_.finish();
}

void Array::fill(const Values& value_at) const {
  std::vector<std::uint32_t> values(count_);
  for (std::size_t i = 0; i < count_; ++i) values[i] = value_at(i);
  transfer(data(), values.data(), count_ * sizeof(std::uint32_t));
}

void Array::fill_later(const Array& source) const {
  gpu_.copy(data(), source.data(), count_ * sizeof(std::uint32_t));
}

std::vector<std::uint32_t> Array::read() const {
  std::vector<std::byte> all(bytes_);
  transfer(all.data(), block_, bytes_);
  const auto is_paint = [](std::byte it) { return it == kPaint; };
  EXPECT_TRUE(std::all_of(all.data(), all.data() + lead_, is_paint) &&
              std::all_of(all.end() - kMargin, all.end(), is_paint))
      << "memory beside the buffer was written";
  std::vector<std::uint32_t> values(count_);
  std::copy_n(all.data() + lead_, count_ * sizeof(std::uint32_t),
              reinterpret_cast<std::byte*>(values.data()));
  return values;
}

testing::AssertionResult Array::holds(const Values& value_at) const {
  const std::vector<std::uint32_t> values = read();
  Words copy(Memory::kPrivate, count_);
  std::copy(values.begin(), values.end(), copy.begin());
  return copy.holds(value_at);
}

huddle_status GpuSelf::sum(const Array& array, huddle_request** request) const {
  return huddle_allreduce(group, array.data(), array.data(), array.size(), HUDDLE_UINT32,
                          HUDDLE_SUM, &gpu.options, request);
}

void GpuSelf::expect_working_sum(std::size_t count, std::uint32_t salt) const {
  const Array array(gpu, kind, count);
  array.fill(input_of(rank, salt));
  ASSERT_OK(sum(array));
  EXPECT_TRUE(array.holds(sum_of(size, salt)));
}

Job::Body on_gpus(const Sites& sites, const std::function<void(GpuSelf&)>& body) {
  return [=](Self& self) {
    {
      const Site& site = sites.at(static_cast<std::size_t>(self.rank));
      const Gpu gpu(site.gpu);
      GpuSelf own{std::exchange(self, {}), gpu, site.kind};
      body(own);
      if (own.group != nullptr) {
        EXPECT_OK(huddle_leave(own.group));
      }
    }
    if (kCheckLeaks != nullptr) kCheckLeaks();
  };
}

Placement placement_of(const Sites& sites) {
  Placement placement;
  for (const Site& site : sites) placement.push_back(site.node);
  return placement;
}

void run_on_gpus(Nodes& nodes, const Sites& sites, const std::function<void(GpuSelf&)>& body) {
  Job(nodes, placement_of(sites), on_gpus(sites, body)).finish();
}

std::vector<pid_t> helpers_of(const Daemon& daemon) {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    std::ifstream status(entry.path() / "stat");
    pid_t pid = 0;
    pid_t parent = 0;
    std::string name;
    std::string state;
    if (status >> pid >> name >> state >> parent && parent == daemon.pid()) children.push_back(pid);
  }
  return children;
}

std::optional<double> calls_by_path(const Daemon& daemon, const char* path) {
  return daemon.find_metric("huddle_cuda_calls_total", {concat("path=\"", path, "\"")});
}

}  // namespace huddle::harness
