"""Fits a small network to a sine wave with DistributedDataParallel.

Each batch depends only on its step and rank, so a run that resumes ends with
the same weights as one that was never interrupted.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--checkpoint", required=True)
args = parser.parse_args()

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1, 64), nn.Tanh(), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

done = 0
if os.path.exists(args.checkpoint):
    saved = torch.load(args.checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["step"]
print(f"rank {rank} of {world} starts after step {done}", flush=True)

shared = nn.parallel.DistributedDataParallel(model)
for step in range(done + 1, args.steps + 1):
    x = torch.rand(256, 1, generator=torch.Generator().manual_seed(step * world + rank)) * 6 - 3
    loss = nn.functional.mse_loss(shared(x), torch.sin(x))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

    if step % 200 == 0 and rank == 0:
        # Renaming means that a preemption never leaves half a checkpoint.
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, args.checkpoint + ".new")
        os.replace(args.checkpoint + ".new", args.checkpoint)
        print(f"step {step}: loss {loss.item():.6f}", flush=True)

print(f"rank {rank} ends with weights that sum to {sum(p.sum().item() for p in model.parameters()):.6f}", flush=True)
dist.destroy_process_group()
