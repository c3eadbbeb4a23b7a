"""The table of commands. Each module is imported when it is used, so that `--help` is quick."""

from cyclopts import App, Group, Parameter

from trainway import __version__

# By heading: the command's words, its function in this package, and what it does.
COMMANDS: dict[str, list[tuple[str, str | None, str]]] = {
    "Training": [
        ("init", "init:init", "Look at data or a script, and write a spec that runs."),
        ("train", "train:train", "Train, evaluate and register a model."),
        ("retrain", "train:retrain", "Train again if anything has changed."),
        ("resume", "train:resume", "Continue an interrupted run, or extend a finished one."),
        ("sweep", "train:sweep", "Search for better settings."),
        ("scale", "train:scale", "Find how many ranks or nodes to ask for."),
    ],
    "Runs": [
        ("runs", "runs:runs", "List runs, newest first."),
        ("status", "runs:status", "Show a run."),
        (
            "queue",
            "queue:queue",
            "List who holds a machine's GPUs, cores and memory, and who waits.",
        ),
        ("logs", "runs:logs", "Print a run's logs."),
        ("spec", "runs:spec", "Print a spec for another run like this one."),
        ("cancel", "runs:cancel", "Stop a run, as Ctrl-C does in the foreground."),
        ("annotate", "runs:annotate", "Give a run a name, tags or a note."),
        ("reproduce", "train:reproduce", "Repeat a run, and compare the weights."),
    ],
    "Data and models": [
        ("data", None, "Register and inspect datasets."),
        ("data register", "data:register", "Make a dataset version of a source."),
        ("data diff", "data:diff", "Show what changed between two versions."),
        ("data list", "data:list_all", "List dataset versions."),
        ("data show", "data:show", "Show a dataset version and its report."),
        ("models", None, "List, promote and roll back models."),
        (
            "models list",
            "models:list_all",
            "List model versions, and why each was or was not promoted.",
        ),
        ("models card", "models:card", "Print a version's model card, as Markdown."),
        ("models promote", "models:promote", "Make a version the champion."),
        ("models approve", "models:approve", "Promote a version that waits for it."),
        (
            "models rollback",
            "models:rollback",
            "Restore the champion before this one; repeat it to go further back.",
        ),
        ("models attach", "models:attach", "Attach a loading function to a script's model."),
        ("models retire", "models:retire", "Leave a model without a champion."),
        ("predict", "predict:predict", "Predict with a registered model."),
        ("evaluate", "predict:evaluate", "Score a registered model on other data."),
        ("audit", "predict:audit", "List the samples most likely to be mislabelled."),
        ("delete", "delete:delete", "Remove a run, a model or a dataset everywhere."),
        ("clean", "data:clean", "Free old checkpoints and unused versions."),
    ],
    "Production": [
        ("serve", "serve:serve", "Serve a model over HTTP, and follow its alias."),
        ("export", "production:export", "Write a model as ONNX, or as a folder for Docker."),
        ("drift", "production:drift", "Compare new inputs with those that a model was scored on."),
    ],
    "Servers": [
        ("up", "servers:up", "Serve the web app, Prefect, a worker and MLflow."),
        (
            "run",
            "servers:run",
            "Start a Prefect deployment and watch it; Ctrl-C ends only the watching.",
        ),
        ("schedule", None, "Retrain on a schedule."),
        ("schedule list", "schedules:list_all", "List schedules, with their next and last runs."),
        ("schedule add", "schedules:add", "Create a schedule."),
        ("schedule pause", "schedules:pause", "Pause a schedule."),
        ("schedule resume", "schedules:resume", "Turn a schedule on."),
        ("schedule run", "schedules:run", "Run a schedule now."),
        ("schedule remove", "schedules:remove", "Delete a schedule."),
    ],
    "Tools": [
        ("launch", "launch:launch", "Run the command after -- on several ranks."),
        ("submit", "tools:submit", "Queue a job script, or the command after --."),
        ("convert", "tools:convert", "Make a spec of an Azure ML job's YAML."),
        ("examples", "init:examples", "List the examples, or copy one here."),
        ("doctor", "tools:doctor", "Check this machine, and give remedies for what fails."),
        ("schema", "tools:schema", "Print a JSON Schema, for editors."),
        ("completion", "tools:completion", "Print a shell's completion script."),
    ],
}


def build_app() -> App:
    """Build the command-line parser from `COMMANDS`."""
    app = App(
        name="trainway",
        help="Takes a model from data to registry.",
        help_epilogue="With --json, a command prints one JSON value.",
        help_format="plaintext",
        version=f"trainway {__version__}",
        default_parameter=Parameter(
            negative=(), show_default=False, json_dict=False, json_list=False, allow_repeating=True
        ),
    )
    for order, (heading, commands) in enumerate(COMMANDS.items()):
        group = Group(heading, sort_key=order)
        for number, (words, function, text) in enumerate(commands):
            parent, _, name = words.rpartition(" ")
            if parent:
                app[parent].command(f"app.cli.{function}", name, help=text, sort_key=number)
            elif function:
                app.command(f"app.cli.{function}", name, help=text, group=group, sort_key=number)
            else:
                app.command(App(name=name, help=text, group=group, sort_key=number))
    return app
