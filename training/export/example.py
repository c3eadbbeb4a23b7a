"""The example program that comes with an export."""

from pathlib import Path

EXAMPLE = '''"""python example.py {what} ... predicts with model.onnx. See requirements.txt for what it needs."""
import sys
from pathlib import Path

from inference import load

model = load(Path(__file__).parent)
inputs = {inputs}
for given, answer in zip(sys.argv[1:], model.answers(inputs)):
    print(given, answer)
'''


def write_example(into: Path, what: str, inputs: str) -> None:
    """Write `example.py`. `what` names its arguments, and `inputs` is the Python that reads them."""
    (into / "example.py").write_text(EXAMPLE.format(what=what, inputs=inputs))
