"""vLLM's own code sets up its groups and uses them. Its wheel has no kernels for a CPU."""

import os
from datetime import timedelta

import torch
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import parallel_state, utils

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.manual_seed(rank)
results = []

with set_current_vllm_config(VllmConfig()):
    parallel_state.init_distributed_environment(size, rank, "env://", rank, backend="gloo")
    parallel_state.initialize_model_parallel(tensor_model_parallel_size=size)
group = parallel_state.get_tp_group()
results.append(group.all_reduce(torch.randn(4)).tolist())
results.append(group.all_gather(torch.randn(2)).tolist())
results.append(group.broadcast_tensor_dict({"step": 7, "ids": torch.arange(3)})["ids"].tolist())
results.append(utils.cpu_all_reduce_(torch.randn(4), group.cpu_group).tolist())

# Data-parallel engines build such a group by hand. Nothing else listens in this network namespace.
stateless = utils.stateless_init_torch_distributed_process_group(
    "127.0.0.1", 29777, rank, size, "gloo"
)
utils.set_gloo_backend_timeout(stateless, timedelta(minutes=1))
results.append(utils.all_reduce_int(stateless, 5 - rank))
results.append(utils.cpu_all_reduce_(torch.randn(4), stateless).tolist())
utils.stateless_destroy_torch_distributed_process_group(stateless)

parallel_state.destroy_model_parallel()
parallel_state.destroy_distributed_environment()
if rank == 0:
    print("result:", results)
