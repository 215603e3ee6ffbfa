import json
import subprocess
import sys
from pathlib import Path

from tests.support.seeds import only_in_ci


@only_in_ci
def test_the_runner_prints_and_saves_the_same_rows(tmp_path):
    saved = tmp_path / "rows.jsonl"
    command = [sys.executable, "-m", "bench", "packing", "--quick", "--save", saved]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    rows = [json.loads(line) for line in saved.read_text().splitlines()]
    assert [line.split(" | ")[0] for line in table.splitlines()[2:]] == [
        f"| {row['name']}" for row in rows
    ]
    assert {row["baseline_name"] for row in rows} == {"FGD", "best fit"}
    assert all(0 < row["value"] <= 100 for row in rows)
