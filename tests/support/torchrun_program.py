"""One of three ranks that torchrun's variables name: `torchrun_program.py DEVICE COLLECTIVE FOLDER`."""

import pickle
import sys
from pathlib import Path

import waveboost as lgb
from support.rank_cases import fit, record_route, use_own_nccl_host

device_type, collective, folder = sys.argv[1:]
if collective == "nccl":
    use_own_nccl_host()

with lgb.cluster() as member:
    result = fit(
        {"device_type": device_type, "collective": collective, "time_out": 1},
        [record_route(Path(folder, f"route-{member.rank}"))],
        share=lambda rows: rows[len(rows) * member.rank // 3 : len(rows) * (member.rank + 1) // 3],
        stops_early=True,
    )
Path(folder, f"result-{member.rank}").write_bytes(pickle.dumps(result))
