"""What a test has planted in the stand-ins, from the JSON file that STAND_IN_PLAN names.

| Key | Value |
|---|---|
| `faults` | Each has a pattern `when`, for a printed kernel or its digest, and says what to `do` |
| `misreadings` | Each names an `op` on tiles of some `dtypes`, and what it `becomes` or `gets` |
| `chip` | Its name. With an Ascend 950, mainline TileLang is installed and not the fork |
| `fork` | Whose kernels to imitate: `june`, `august` or `rebased` |
| `launcher_us` | What the fork's launcher adds to each launch |
| `speeds` | The chip's own values for constants of the cost model |
| `dead_card` | Whether a card that a fault has killed `raises` or `hangs` |
"""

import json
import os
from pathlib import Path

FILE = os.environ.get("STAND_IN_PLAN")
PLAN = json.loads(Path(FILE).read_text()) if FILE else {}


def log(*words):
    with open(f"{FILE}.log", "a") as file:
        print(json.dumps(words), file=file)


def kill_card():
    Path(f"{FILE}.dead").touch()


def is_card_dead():
    return os.path.exists(f"{FILE}.dead")
