import pytest

from trainway.pipeline.start import draft
from trainway.spec.issues import InvalidSpec


def test_all_mistakes_come_together_with_the_nearest_choice(home, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "bad.yaml").write_text(
        "data: {source: fotos}\nmodel: {name: resnet_18}\nepochs: 3\ngate: {metric: acuracy}\n"
        "train: {lr: -1, optimizer: adam, batchsize: 8}\ncompute: {target: locl}"
    )
    with pytest.raises(InvalidSpec) as caught:
        draft(home, "bad.yaml", None, ["train.seed=many", "oops"], "id")
    found = {issue.key: str(issue) for issue in caught.value.issues}
    expected = {
        "data.source": "Did you mean photos?",
        "model.name": "Did you mean resnet18?",
        "epochs": "Did you mean train.epochs?",
        "gate.metric": "Did you mean accuracy?",
        "train.lr": "'-1': it should be greater than 0",
        "train.optimizer": "Did you mean adamw?",
        "train.batchsize": "Did you mean train.batch_size?",
        "compute.target": "Did you mean local?",
        "train.seed": "'many': it should be a valid integer",
        "--set": "KEY=VALUE",
    }
    assert set(found) == set(expected)
    assert [key for key, words in expected.items() if words not in found[key]] == []
