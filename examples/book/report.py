import json
import sys
from pathlib import Path

for total in map(json.loads, Path(sys.argv[1]).read_text().splitlines()):
    print(f"{total['shop']}: {total['cents'] / 100:.2f}")
