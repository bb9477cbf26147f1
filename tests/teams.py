"""Commands in several processes."""

import os
import sys

import torch
from torch import distributed as dist

from ce4l_avalanche.cli import main
from ce4l_avalanche.models import pictures

from helpers import (
    exit_code,
    in_new_process,
    run_until_killed,
    skip_pictures,
)


def member(rank, size, store, commands, killed_in_step=None):
    """As torchrun would start it, but they meet through a file. It notes how many pictures its backbone saw."""
    os.environ.update(TORCHELASTIC_RUN_ID="test", WORLD_SIZE=str(size), GLOO_SOCKET_IFNAME="lo")
    skip_pictures()
    shared_out, seen = pictures.shared_out, []
    pictures.shared_out = lambda work, n: shared_out(lambda own: seen.append((len(range(n)[own]), n)) or work(own), n)
    for number, arguments in enumerate(commands):
        dist.init_process_group("gloo", f"file://{store}{number}", rank=rank, world_size=size)
        if killed_in_step:
            run_until_killed(arguments, "step", killed_in_step)
        elif code := main(arguments):
            sys.exit(code)
    torch.save(seen, f"{store}-seen{rank}")


def in_team(size, store, commands, last_killed_in_step=None):
    deaths = [None] * (size - 1) + [last_killed_in_step]
    members = [in_new_process(member, rank, size, store, commands, death) for rank, death in enumerate(deaths)]
    try:
        return [exit_code(process) for process in members]
    finally:
        for process in members:
            process.kill()
