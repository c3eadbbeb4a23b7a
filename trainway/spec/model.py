"""Every setting of a run, declared once."""

from __future__ import annotations

import re
import warnings
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PlainValidator,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from trainway.runtime.capture.printed import value_group
from trainway.spec.fields import (
    IMPORT_PATH,
    OFF,
    ON,
    URL,
    Count,
    CountOrAuto,
    Duration,
    ImportPath,
    Name,
    RecipeName,
    Section,
    Size,
    Switch,
    TagName,
    Text,
    Variables,
    Word,
)
from trainway.spec.fields import check_storable as _check_storable
from trainway.spec.gate import Gate
from trainway.spec.migrations import Tree
from trainway.spec.studies import Scale, Sweep

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]


def _source(value: object) -> str | list[str]:
    if isinstance(value, str) and value.strip():
        return _check_storable(value)
    if isinstance(value, list) and value and all(URL.match(str(url)) for url in value):
        return [_check_storable(str(url)) for url in value]
    raise ValueError("give a folder, an archive, NAME:VERSION, a URL or a list of URLs")


def _command(value: object) -> str | list[str]:
    if isinstance(value, str):
        return _check_storable(value)
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return [_check_storable(word) for word in value]
    raise ValueError("give a line, or a list of words. In YAML, put `{output}` in quotes")


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("give a text encoding's name, like utf-8, cp1251 or shift_jis") from None
    return name


def _switchable(value: object) -> object:
    """Read a section that `true` turns on with its defaults, and `false` turns off."""
    word = str(value).lower()
    return {} if word in ON else None if word in OFF else value


def _amount(default: float) -> BeforeValidator:
    """Build the validator of an amount that `false` sets to zero, and `true` to a usual value."""
    usual = dict.fromkeys(ON, default) | dict.fromkeys(OFF, 0.0)
    return BeforeValidator(lambda value: usual.get(str(value).lower(), value), NonNegative | bool)


def _class_weights(value: object) -> str | dict[str, float] | None:
    if value is None or value == "balanced":
        return value
    if isinstance(value, dict):
        try:
            weights = {str(name): float(weight) for name, weight in value.items()}
        except (TypeError, ValueError):
            pass
        else:
            if all(0 < weight < float("inf") for weight in weights.values()):
                return weights
    raise ValueError("give balanced, or a weight above zero by class, like {cat: 2, dog: 1}")


Command = Annotated[str | list[str], PlainValidator(_command, str | list[str])]
ClassWeights = Literal["balanced"] | dict[str, float] | None


# These settings take the names of methods that pydantic has deprecated.
warnings.filterwarnings("ignore", 'Field name "(copy|validate)" in "(Data|Train)" shadows')


class Data(Section):
    """Where the data comes from, and how it is read and split."""

    source: Annotated[str | list[str], PlainValidator(_source, str | list[str])]
    """The data: a folder, an archive, a table, a URL, a list of URLs, `NAME:VERSION`,
    `target:///PATH` on a cluster, or `azureml:NAME:VERSION`."""
    name: Name | None = None
    """The dataset's name. Default: the spec's."""
    label: Text | None = None
    """For a table, the column to predict. For images, `folder` overrules any table beside them."""
    text: Text | None = None
    """For a table, the column of texts. Default: `text`, or the only other one."""
    splits: dict[Literal["train", "val", "test"], Text] = Field(default_factory=dict)
    """For texts and tables, each split's file or pattern within the source. Default: by the files' names."""
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of each class that is held out when the source has no split of its own."""
    group: Text | None = None
    """What keeps related samples in one split: a table's column, `folder`, a regular expression that
    finds the group in an image's path, or `none`. Default: a repeating identifier, if there is one."""
    id: Text | None = None
    """For tables and texts, the column that identifies a row across versions. Default: found by its name."""
    task: Literal["auto", "classification", "regression"] = "auto"
    """For `tabular`, the kind of problem. `auto` is regression for numbers, unless they are at most 20 whole ones."""
    columns: dict[Text, Literal["number", "category", "text", "date", "ignore"]] = Field(
        default_factory=dict
    )
    """For `tabular`, what a column holds. Default: by its cells."""
    decimal: Literal["auto", "point", "comma"] = "auto"
    """A table's decimal mark, for when its cells leave that open."""
    dates: Literal["auto", "day-first", "month-first"] = "auto"
    """How to read a date like 01/02/2024, for when a table's cells leave that open."""
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    """The encoding of tables and texts, like `cp1251`. Default: detected."""
    missing: list[Text] | None = None
    """The cells that mean no value, like `["", "?"]`. Default: the usual ones, where that is not ambiguous."""
    read_as: dict[Annotated[str, Field(pattern=r"^[a-z_]{1,50}$")], Text] = Field(
        default_factory=dict
    )
    """By topic, your answers to [the questions](data.md#questions) about a source that can be read in several ways."""
    multi_label: bool = False
    """Let an image or a text have any number of labels: a list in one column, or a column of 0 and 1 for each."""
    time: Text | None = None
    """For `tabular`, a column of dates or numbers. The latest rows are held out, and folds run forward."""
    prompt: Text | None = None
    """For `language`, the column of prompts. Default: `prompt`, if there is a `completion` too."""
    completion: Text | None = None
    """For `language`, the column of the prompts' answers. The model learns only these."""
    copy: bool = True  # type: ignore[assignment]
    """Copy the files into the home. `false` registers them where they are, and later refuses any that has changed."""
    shards: Literal["auto", "decoded", "compressed"] = "auto"
    """How images are packed. `auto` decodes them if that takes at most 64 GiB and half the free disk."""
    dask: Text = "auto"
    """Where the work on the data runs: `process`, `local`, a scheduler's `tcp://HOST:PORT`, or a
    Slurm or PBS profile. `auto` is `process` for small data, and else `local`."""
    workers: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """The number of Dask's workers, or on a cluster of their jobs. Default: one for each core, or two jobs."""

    @property
    def has_labels(self) -> bool:
        return bool(self.label or self.multi_label)

    @property
    def group_rule(self) -> str | None:
        """The value of `group`, unless that turns grouping off."""
        return None if str(self.group).lower() in ("none", *OFF) else self.group


class Lora(Section):
    """The low-rank adapters of a language model."""

    r: Annotated[int, Field(ge=1, le=4096)] = 8
    """The adapters' rank."""
    alpha: Positive = 16
    """The adapters' scale: their output is multiplied by `alpha / r`."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The dropout on the adapters' input."""
    target_modules: list[Text] = Field(default_factory=list)
    """The layers that get an adapter, like `[q_proj, v_proj]`. Default: every linear layer but the head."""


class Model(Section):
    """The model's architecture and its initial weights."""

    name: Text = "resnet18"
    """The model: a timm model, `torchvision/NAME`, `small-cnn` or `module:factory`; for `detection` and
    `segmentation`, a timm backbone or `torchvision/NAME`; for
    `language`, a Hugging Face model's name or folder; for `tabular`, an estimator."""
    pretrained: bool = False
    """Start from the model's published weights."""
    weights: Text | None = None
    """Start from a registered model, as `NAME@champion` or `NAME/3`; or for a model of images, from a
    safetensors or PyTorch state-dict file."""
    freeze_backbone: bool = False
    """Train only the classifier, or all that follows a detector's or a segmenter's backbone."""
    code: Text | None = None
    """The folder that holds the modules that the spec names. Default: beside the spec."""
    args: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the model's constructor, or changes to its configuration."""
    tokenizer: Text | None = None
    """For `language`, a tokenizer's name or folder. Default: the model's."""
    score_initial: bool = False
    """For `language`, also score the model as it was before training."""
    lora: Annotated[Lora | None, BeforeValidator(_switchable, Lora | bool | None)] = None
    """For `language`, train only low-rank adapters. They are merged into the registered model."""


def _check_pattern(pattern: str) -> str:
    try:
        value_group(re.compile(pattern))
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[Text, Field(max_length=1000), AfterValidator(_check_pattern)]


class Normalize(Section):
    """The normalization of an image's channels."""

    mean: Annotated[list[float], Field(min_length=1, max_length=3)]
    """The mean of each channel, for pixels from 0 to 1."""
    std: Annotated[list[Positive], Field(min_length=1, max_length=3)]
    """The standard deviation of each channel, for pixels from 0 to 1."""


class Script(Section):
    """The user's training script, and how it is run and scored."""

    code: Text = "."
    """The folder that is copied, and that the command runs in. Default: beside the spec."""
    command: Command
    """What each rank runs, as a line or a list. `{data}`, `{output}` and `{PARAM}` are filled in."""
    params: dict[Annotated[str, Field(pattern=r"^\+{0,2}[A-Za-z_][\w./@-]*$")], Text] = Field(
        default_factory=dict
    )
    """Values for the placeholders in the commands. Any other is added to `command`, as
    `--KEY=VALUE` or Hydra's `KEY=VALUE`."""
    uses: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z_][\w-]*$")], Annotated[Text, Field(min_length=1)]
    ] = Field(default_factory=dict, max_length=20)
    """By placeholder, further inputs: a model as `NAME@champion` or `NAME/3`, a dataset as
    `NAME:VERSION`, or a file or folder."""
    dataset: Name | None = None
    """Register `{output}` as a version of this dataset. The run then makes no model."""
    evaluate: Command | None = None
    """A command that scores `{model}`, and writes its results into `{output}`."""
    tf_config: bool = False
    """Give each rank TensorFlow's `TF_CONFIG`, as one of its workers."""
    model: Text | None = None
    """The file, folder or pattern to register. Default: all that is left in `{output}`."""
    metrics: dict[Annotated[Text, Field(min_length=1, max_length=250)], Pattern] = Field(
        default_factory=dict, max_length=100
    )
    """By name, a regular expression that finds the metric in what rank 0 prints, like
    `'accuracy: ([0-9.]+)'`."""
    checkpoints: Text | None = None
    """The file, folder or pattern of the script's own checkpoints, like `{output}/checkpoints`."""
    resume: Command | None = None
    """Arguments that the command gets when the script has left a checkpoint, like `--resume {checkpoint}`."""
    starts_ranks: bool | None = None
    """Whether the script starts each node's ranks itself, as with `mp.spawn`. Default: by its source."""
    rank_variables: bool = False
    """Give even a lone process `RANK` and torchrun's other variables. Default: if the spec names a
    launcher, or the script's source needs one."""
    load: Annotated[Text, Field(pattern=r"^[A-Za-z_][\w.]*:[A-Za-z_]\w*$")] | None = None
    """The model's loader as `module:function`, which takes the model's path and returns a function
    that predicts on a batch."""
    inputs: Literal["auto", "images", "text", "table"] = "auto"
    """What the model predicts on. `auto` goes by the model, or else by the dataset's files."""
    classes: list[Text] = Field(default_factory=list)
    """The names of the model's outputs. Default: the model's own, or the dataset's class folders."""
    normalize: Normalize | None = None
    """For an ONNX model of images, what the script's transform does after `ToTensor`."""


class Augment(Section):
    """The random changes to training images."""

    crop: bool = True
    """Cut a random region and resize it."""
    crop_min_scale: Annotated[float, Field(gt=0, le=1)] = 0.35
    """The least share of the image's area that a crop keeps, where its shape allows."""
    flip: bool = True
    """Mirror half of the images."""
    color: Annotated[Share, _amount(0.3)] = 0.0
    """How far brightness, contrast and saturation vary."""
    erase: Annotated[Share, _amount(0.25)] = 0.0
    """The share of images with a rectangle blanked out."""


NO_AUGMENT = Augment(crop=False, flip=False)


def _augment(value: object) -> object:
    section = _switchable(value)
    return NO_AUGMENT if section is None else section


class EarlyStopping(Section):
    """The rule that ends training once a validation metric stops improving."""

    metric: Text = "accuracy"
    """The metric to monitor: `accuracy`, `loss`, or another metric that is validated after each
    epoch, such as one of `train.metrics`."""
    better: Literal["auto", "higher", "lower"] = "auto"
    """Which scores are better. `auto` follows the gate or the sweep if they have this metric, or else its name."""
    patience: Count | None = 5
    """Stop after this many epochs without a gain."""
    min_delta: NonNegative = 0.0
    """The smallest change of the metric that counts as a gain."""
    target: float | None = None
    """Stop once the metric is at least this good."""
    fraction: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The share of `train` that is used for validation when the data has only one held-out split."""


class Threshold(Section):
    """The goal by which decision thresholds are chosen."""

    precision: Annotated[float, Field(gt=0, le=1)] | None = None
    """Choose the threshold with the most recall at this precision."""
    recall: Annotated[float, Field(gt=0, le=1)] | None = None
    """Choose the threshold with the most precision at this recall. With neither set, it has the best F1."""
    positive: Text | None = None
    """Of two classes, the one to find. Default: one called like `1` or `yes`, or else the rarer."""


def _threshold(value: object) -> object:
    return {} if str(value).lower() == "f1" else _switchable(value)


class Train(Section):
    """The training loop's length, batches, optimizer and checkpoints."""

    epochs: Count = 10
    """Passes over the training samples."""
    max_steps: Count | None = None
    """End after this many optimizer steps, if that comes first."""
    batch_size: Count = 64
    """Samples per optimizer step, across all ranks."""
    batch_size_per_process: Count | None = None
    """Instead of `batch_size`: samples per optimizer step on each rank."""
    lr: Positive = 1e-3
    """The peak learning rate."""
    lr_scaling: Share = 1.0
    """With `batch_size_per_process`, `lr` is multiplied by the rank count to this power."""
    image_size: Annotated[int, Field(ge=4, le=4096)] = 224
    """The side of the square that the model sees; for `detection` and `segmentation`, an image's longer side."""
    progressive_sizes: list[Annotated[int, Field(ge=4, le=4096)]] = Field(
        default_factory=list, max_length=100
    )
    """Smaller sides to train at first. Each, and then `image_size`, gets an equal share of the steps."""
    sequence_length: Annotated[int, Field(ge=2)] | None = None
    """For `language`, the tokens in a sample. Default: 512, or what the model takes."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The seed of the initial weights, the order of samples and their augmentation."""
    strategy: Literal["ddp", "fsdp", "hsdp", "fsdp-tp"] = "ddp"
    """How ranks share the model."""
    shard_size: Count | None = None
    """Under `hsdp`, the ranks that share one copy. Default: a node's; on one node, half of four or more."""
    tensor_size: Count | None = None
    """Under `fsdp-tp`, the ranks that split each layer. Default: 2."""
    reshard_after_forward: bool = True
    """Free gathered weights until the backward pass. Turning it off trades memory for traffic."""
    compile: bool = False
    """Use `torch.compile`."""
    cuda_graphs: Switch = False
    """Replay each step as one CUDA graph. Where that cannot be done, `auto` logs why, and `true` warns."""
    data_on_device: Switch = False
    """For `image`, keep the images in the GPU's memory if they fit, and cut each batch there."""
    loader_workers: Literal["auto"] | Annotated[int, Field(ge=0, le=256)] = "auto"
    """The processes of each rank that load samples through your own recipe or `train.transform`; 0 for none."""
    profile: bool = False
    """Trace a few steps with torch.profiler, and list the costliest operations."""
    deterministic: bool = False
    """Use only deterministic kernels, so that a resumed run on a GPU too ends on the same weights."""
    group_by_length: bool = False
    """For chats and labelled texts, put samples of similar length in a batch, which then has little padding."""
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    """The optimizer. SGD uses Nesterov momentum. Muon learns more from each step, and needs the strategy `ddp`."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """SGD's momentum, or AdamW's first beta."""
    weight_decay: NonNegative = 0.01
    """The optimizer's weight decay. It is not applied to biases and normalisation layers."""
    schedule: Literal["one-cycle", "cosine", "linear", "step", "constant"] = "one-cycle"
    """How the learning rate changes."""
    warmup: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of steps spent rising to `lr`. Default: 0.3 for one-cycle, otherwise 0.05."""
    decay_epochs: Count = 10
    """The step schedule lowers the rate after each this many epochs."""
    decay_factor: Annotated[float, Field(gt=0, le=1)] = 0.1
    """What the step schedule multiplies the rate by."""
    augment: Annotated[Augment, BeforeValidator(_augment, Augment | bool)] = Augment()
    """How training images are augmented. `false` turns all augmentation off."""
    class_weights: Annotated[ClassWeights, PlainValidator(_class_weights, ClassWeights)] = None
    """Each class's weight in the loss: `balanced`, or a weight by class name; classes left out weigh 1."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1), _amount(0.1)] = 0.0
    """The share of each label that is spread over all classes."""
    mixup: Annotated[NonNegative, _amount(0.2)] = 0.0
    """Mixup's alpha; 0 is off."""
    clip_norm: Positive | None = None
    """The largest norm that the gradient keeps."""
    accumulation: Count = 1
    """Micro-batches that each batch is computed in, to save memory. It doubles when a device runs out."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """The precision to train in. On CUDA, `auto` is bf16, or fp16 where there is no bf16. On CPUs
    it is fp32, unless bf16 proves faster."""
    checkpoint_steps: Count | None = None
    """Save a checkpoint at each multiple of this. Default: by the clock, and at each epoch's end."""
    checkpoint_interval: Duration = "00:02:00"
    """The time between checkpoints."""
    checkpoints_kept: Count = 3
    """How many of the newest checkpoints are kept."""
    early_stopping: Annotated[
        EarlyStopping | None, BeforeValidator(_switchable, EarlyStopping | bool | None)
    ] = None
    """Stop when a validation metric stops improving. When set, the best epoch's weights are kept;
    otherwise the last."""
    validate: bool = True  # type: ignore[assignment]
    """Score `val` after each epoch even without early stopping, for the curves."""
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    """For `tabular`, cross-validate on this many parts of the training split."""
    activation_checkpointing: bool = False
    """For `language`, compute activations again in the backward pass, which saves memory."""
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Validate and keep a moving average of the weights, with this decay."""
    threshold: Annotated[
        Threshold | None, BeforeValidator(_threshold, Threshold | Literal["f1"] | bool | None)
    ] = None
    """For two classes, several labels or `detection`, choose decision thresholds on validation data.
    `f1` takes the best F1."""
    loss: ImportPath | None = None
    """A custom loss as `module:function`, from logits and labels to one loss for each sample."""
    transform: ImportPath | None = None
    """A custom transform as `module:function`, from the image size to a torchvision v2 transform.
    `augment` is then off by default."""
    metrics: dict[Annotated[str, Field(pattern=r"^[A-Za-z][\w.-]{0,99}$")], ImportPath] = Field(
        default_factory=dict
    )
    """Custom metrics by name, each as `module:function`, from labels and probabilities to a number."""
    callbacks: list[ImportPath] = Field(default_factory=list)
    """Callbacks as `module:Class`, each with any of `trainway.Callback`'s methods."""

    @model_serializer(mode="wrap")
    def _without_the_unused_batch_size(self, dump: SerializerFunctionWrapHandler) -> Tree:
        settings = dump(self)
        if self.batch_size_per_process:
            settings.pop("batch_size", None)
        return settings


class Compute(Section):
    """Where a job runs, and on how many ranks."""

    target: Text = "local"
    """Where the job runs: `local`, a profile's name, or a profile's file."""
    nodes: Count = 1
    """The number of machines to use."""
    min_nodes: Count | None = None
    """On Slurm, start with as few nodes as this, and go on after losing a node. The global batch stays."""
    processes_per_node: CountOrAuto = "auto"
    """The ranks on each node. `auto` is one per GPU; on CPUs, as few as keep the cores busy."""
    threads: CountOrAuto = "auto"
    """Threads for each rank. `auto` shares out the usable cores."""
    memory: Size | None = None
    """The memory that the job needs on each node, like `64G`."""
    queue: Word | None = None
    """The partition or queue to wait in, in place of the profile's. A target without queues ignores it."""
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0
    """Among the runs that wait for one machine, or for hosts over SSH, a higher priority goes first."""
    device: Literal["auto", "cpu", "cuda", "xpu", "mps"] = "auto"
    """The kind of device to train on. `auto` takes an accelerator if there is one."""
    launcher: Literal["torchrun", "accelerate", "mpiexec", "srun", "none"] = "torchrun"
    """What starts the ranks. With `none`, Azure ML does, or each pod has one, or there is only one.
    On this machine's CPUs, a built-in recipe forks its ranks in place of a plain torchrun."""
    launcher_args: list[Text] = Field(default_factory=list)
    """Further arguments for the launcher."""
    backend: Literal["auto", "gloo", "nccl", "xccl", "mpi"] = "auto"
    """The backend of `torch.distributed`. `auto` follows the device."""
    rendezvous: Literal["c10d", "etcd"] = "c10d"
    """How torchrun's processes meet."""
    rendezvous_endpoint: Text | None = None
    """Where torchrun's processes meet, as `HOST:PORT`. Default: a free port."""
    accelerate_config: Text | None = None
    """Accelerate's configuration file. The counts of machines and processes are the spec's."""
    time_limit: Duration = "02:00:00"
    """The longest that one attempt may run. It then saves, and the next one goes on."""
    max_restarts: Annotated[int, Field(ge=0, le=1000)] = 3
    """How often in a row the ranks start again without a newer checkpoint. With 0, they never do."""
    max_cost: Positive | None = None
    """Training saves and stops when the run has cost this much, by the profile's `price`."""
    hang_timeout: Duration | None = "00:10:00"
    """Ranks that make no progress for this long are started again."""

    @property
    def is_elastic(self) -> bool:
        return self.min_nodes is not None and self.min_nodes < self.nodes


class Environment(Section):
    """The Python environment that jobs run in."""

    requirements: Text | None = None
    """A pip requirements file, a `pyproject.toml` or a `uv.lock` to build a venv from. Default: this interpreter."""
    inherit: bool = False
    """Let the venv of `requirements` also see this interpreter's packages, so that it need not install torch."""
    conda: Text | None = None
    """A conda `environment.yml` instead of `requirements`, which micromamba, mamba or conda builds."""
    image: Annotated[Text, Field(pattern=r"^[\w/][\w./:@#+-]*$")] | None = None
    """A container image instead of `requirements`, with `python`, `python3` and the recipe's packages;
    on Azure ML also `azureml:NAME:VERSION`."""
    dockerfile: Text | None = None
    """On Azure ML, a Dockerfile that installs Python and the recipe's packages, instead of `image`.
    Its folder is the build context."""

    @property
    def is_custom(self) -> bool:
        """Whether the job's packages may differ from this interpreter's."""
        return bool(self.requirements or self.conda or self.image or self.dockerfile)


class Retrain(Section):
    """The settings of `trainway retrain`."""

    from_champion: bool = False
    """Let `retrain` start from the champion's weights."""
    on_drift: str | None = None
    """A file or folder of recent inputs. `retrain` then also trains if they have drifted from the champion's."""


class Spec(Section):
    """Every setting of a run."""

    name: Name
    """The name of the experiment, the dataset and the model. Default: the file's name."""
    recipe: RecipeName = "image"
    """The kind of task: `image`, `detection`, `segmentation`, `language`, `tabular` or `script`; or your
    own, as `module:Class` or by a plugin's name. `builtin://NAME` passes over a plugin of that name."""
    data: Data | None = None
    model: Model = Model()
    script: Script | None = None
    train: Train = Train()
    compute: Compute = Compute()
    environment: Environment = Environment()
    gate: Gate = Gate()
    retrain: Retrain = Retrain()
    sweep: Sweep | None = None
    scale: Scale | None = None
    webhook: Annotated[Text, Field(pattern=r"^(https?://|\$\{)")] | None = None
    """A URL that is told of failures and promotions. Write a secret one as `${NAME}`. Default: `TRAINWAY_WEBHOOK`."""
    env: Variables = Field(default_factory=dict)
    """Environment variables for the job."""
    tags: dict[TagName, Annotated[Text, Field(max_length=5000)]] = Field(default_factory=dict)
    """Tags for the MLflow run and the model version."""
    experiment: Annotated[Text, Field(min_length=1, max_length=250)] | None = None
    """The MLflow experiment. Default: `name`."""
    model_name: Name | None = None
    """The registered model. Default: `name`."""

    @property
    def registered_name(self) -> str:
        return self.model_name or self.name

    @property
    def import_paths(self) -> dict[str, str]:
        """Each `module:name` that the spec gives, by its key."""
        train = self.train
        named = {"recipe": self.recipe, "model.name": self.model.name}
        named |= {"train.loss": train.loss or "", "train.transform": train.transform or ""}
        named |= {f"train.metrics.{name}": path for name, path in train.metrics.items()}
        named |= {f"train.callbacks.{n}": path for n, path in enumerate(train.callbacks)}
        return {key: path for key, path in named.items() if IMPORT_PATH.fullmatch(path)}

    @property
    def code_references(self) -> str:
        """The settings that may name the user's files or modules, as one text."""
        script, named = (
            self.script,
            [*self.import_paths.values(), *flatten(self.model.args).values()],
        )
        if script:
            named += [
                script.command,
                script.evaluate or "",
                script.load or "",
                *script.params.values(),
            ]
        return " ".join(map(str, named))

    def direction_of(self, metric: str) -> str:
        """Return `higher` or `lower` if any section says which is better for this metric, and else `auto`."""
        sections = (self.sweep, self.train.early_stopping, self.gate)
        stated = (one.better for one in sections if one and one.metric in (metric, None))
        return next((better for better in stated if better != "auto"), "auto")

    def flat(self) -> Tree:
        """Return each setting under its dotted key."""
        return flatten(self.model_dump(mode="json"))


def flatten(tree: Tree, prefix: str = "", separator: str = ".") -> Tree:
    """Flatten nested settings into one dictionary with joined keys."""
    flat: Tree = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}{separator}", separator)
        else:
            flat[prefix + key] = value
    return flat
