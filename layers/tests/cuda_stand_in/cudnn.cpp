// cuDNN's backend calls. Each graph has one engine.
#include <cstring>

#include "descriptor.hpp"
#include "device.hpp"

using namespace stand_in;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

constexpr int64_t kWorkspaceBytes = 1 << 16;

template <typename Work>
cudnnStatus_t Do(const char* name, const Work& work) {
  const Call call(name);
  work();
  return CUDNN_STATUS_SUCCESS;
}

Descriptor& Of(cudnnBackendDescriptor_t descriptor) {
  return *static_cast<Descriptor*>(descriptor);
}

size_t BytesOf(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ? 8
                                                                                              : 4;
}

}  // namespace

size_t cudnnGetVersion() { return 0; }  // So that no real GPU's tuning is read or replaced.
const char* cudnnGetErrorString(cudnnStatus_t) { return "an error of the stand-in"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return Do(__func__, [&] { *handle = new cudnnContext(); });
}
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return Do(__func__, [&] { delete handle; });
}
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return Do(__func__, [&] { handle->stream = stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t,
                                           cudnnBackendDescriptor_t* made) {
  return Do(__func__, [&] { *made = new Descriptor(); });
}
cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return Do(__func__, [&] { delete &Of(descriptor); });
}
cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, Descriptor::Name name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  return Do(__func__, [&] {
    for (int i = 0; i < count; ++i) {
      if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        const Descriptor& part = Of(static_cast<const cudnnBackendDescriptor_t*>(values)[i]);
        Of(descriptor).parts[name].push_back(std::make_shared<Descriptor>(part));
      } else {
        const char* value = static_cast<const char*>(values) + i * BytesOf(type);
        std::memcpy(&Of(descriptor).numbers[name].emplace_back(), value, BytesOf(type));
      }
    }
  });
}

cudnnStatus_t cudnnBackendGetAttribute(const cudnnBackendDescriptor_t descriptor,
                                       Descriptor::Name name, cudnnBackendAttributeType_t,
                                       int64_t wanted, int64_t* count, void* out) {
  return Do(__func__, [&] {
    *count = name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE ? 0 : 1;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
      *static_cast<int64_t*>(out) = kWorkspaceBytes;
    // The engine's configuration is the question itself, which names the graph.
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && wanted) {
      Of(*static_cast<cudnnBackendDescriptor_t*>(out)) = Of(descriptor);
    }
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variant_pack) {
  return Do(__func__, [&] {
    STAND_IN_REQUIRE(Of(plan).number(CUDNN_ATTR_EXECUTION_PLAN_HANDLE) ==
                     reinterpret_cast<int64_t>(handle));
    const Descriptor& graph = Of(plan)
                                  .part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                                  .part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    Enqueue(handle->stream, [graph, pack = Of(variant_pack)] {
      const auto* workspace =
          reinterpret_cast<char*>(pack.number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
      std::memset(OnDevice(workspace, kWorkspaceBytes), 0xff, kWorkspaceBytes);
      RunGraph(graph, pack);
    });
  });
}
