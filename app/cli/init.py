"""The commands `init` and `examples`."""

import os
import shlex
from typing import Annotated

from rich.prompt import Prompt
from rich.text import Text as Plain

from app.cli.output import Output
from app.cli.parameters import Out, Text, arg
from trainway.client.api import Client
from trainway.client.progress_bars import Bar
from trainway.core.console import strip_control_codes
from trainway.core.errors import Question

TO_CHOOSE = {
    "label": "To predict another column, change data.label in the spec, or give `init` --label COLUMN.",
    "script": "To train with another script, give its file to `init`.",
}
EXAMPLES = {
    "accelerated.py": "pytorch-accelerated's Trainer.",
    "frameworks": "TensorFlow and Horovod, each in its own environment.",
    "fsdp_tp.py": "FSDP with tensor parallelism.",
    "hello.py": "Ranks, logging and an all-reduce.",
    "hf_trainer.py": "Hugging Face's Trainer, with Trainway's launcher.",
    "hog": "A script with Dask and scikit-learn.",
    "kubernetes": "Manifests that prepare a Kubernetes cluster.",
    "lightning_script": "A Lightning script and its spec.",
    "mnist.yaml": "The spec for mnist_fsdp.py.",
    "mnist_data.py": "The reader of MNIST that the other examples import.",
    "mnist_ddp.py": "DDP with Trainway's runtime.",
    "mnist_fsdp.py": "The same with FSDP.",
    "plain_script": "A plain PyTorch script, its evaluation and its spec.",
    "plugin": "A package that adds a target.",
    "policy_gradient.py": "A small reinforcement-learning agent.",
    "python_api.ipynb": "A notebook that shows the Python API.",
    "resumable.py": "A script that resumes exactly from its checkpoints.",
    "segmentation": "A recipe of your own, for semantic segmentation.",
    "targets": "Profiles for hosts over SSH, Slurm, PBS, Kubernetes and Azure ML.",
    "trainer_script": "A script with Hugging Face's Trainer, and its spec.",
}


def init(
    source: Annotated[
        str, arg("A folder or a file of data, or a training script. Default: here.", "DIR")
    ] = ".",
    /,
    *,
    out: Out,
    output: Annotated[Text, arg("The spec's file. Default: NAME.yaml, here.", "FILE")] = None,
    label: Annotated[Text, arg("For a table, the column to predict.", "COLUMN")] = None,
    overrides: Annotated[
        tuple[str, ...],
        arg("Answer a question about the data; repeat it for more.", "KEY=VALUE", "--set"),
    ] = (),
) -> None:
    client, answers = Client(), {"label": label} if label else {}
    if out.can_ask:
        for guess in client.specs.suggest(
            source, answers, overrides=overrides, check=False
        ).guesses:
            answers[guess.key] = _ask(guess.question, guess.choices, out)
    while True:
        try:
            with Bar(out.err) as bar:
                written = client.init(source, output, answers, overrides=overrides, progress=bar)
            break
        except Question as question:
            if not out.can_ask:
                raise
            overrides = (*overrides, _answer(question, out))
    file = os.path.relpath(str(written.path))

    def show() -> None:
        for sentence in written.inferred:
            out.line(sentence)
        for guess in written.guesses:
            first, *others = guess.choices
            out.line(
                f"Guessed {guess.key}: {first}. The other choices are {', '.join(others[:9])}."
            )
            out.line(TO_CHOOSE[guess.key])
        out.line(f"Wrote {file}. Run it with:\n\n    {shlex.join(['trainway', 'train', file])}")

    out.result(written.to_dict(), show)


def _ask(question: str, choices: list[str], out: Output) -> str:
    out.news(f"The choices are: {', '.join(choices)}")
    return Prompt.ask(
        Plain(strip_control_codes(question)),
        console=out.err,
        choices=choices,
        case_sensitive=False,
        show_choices=False,
        default=choices[0],
    )


def _answer(question: Question, out: Output) -> str:
    """Ask a question about the data, and return the override that answers it. There is no default."""
    numbered = {str(number): line for number, line in enumerate(question.answers, 1)}
    out.news(question.cause)
    for number, line in numbered.items():
        out.news(f"  {number}. If {question.answers[line]}: {line}")
    return numbered[Prompt.ask("Which is it?", console=out.err, choices=list(numbered))]


def examples(
    name: Annotated[Text, arg("One to copy. `targets` has the example profiles.")] = None,
    /,
    *,
    out: Out,
    output: Annotated[
        Text, arg("Where the copy goes. Default: here, under its name.", "PATH")
    ] = None,
) -> None:
    specs = Client().specs
    if not name:
        rows = [(one, EXAMPLES.get(one)) for one in specs.examples()]
        out.result(specs.examples(), lambda: out.table(["Example", "What it is"], rows))
        return
    copy = specs.copy_example(name, output)

    def show() -> None:
        out.line(f"Wrote {os.path.relpath(copy)}.")
        if (spec := copy / "spec.yaml").exists():
            command = shlex.join(["trainway", "train", os.path.relpath(spec)])
            out.line(f"Read its spec, and then run it with:\n\n    {command}")

    out.result({"path": str(copy)}, show)
