"""Users' recipes whose samples differ in shape, and whose models compute their own losses."""

import numpy as np
from PIL import Image

DETECTOR = """
import numpy as np, torch, trainway
from PIL import Image
from torch import nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOSHead
from torchvision.ops import box_iou
from torchvision.transforms.functional import to_tensor

class Squares:
    def __init__(self, folder):
        self.files = sorted(folder.glob("*.png"))
    def __len__(self):
        return len(self.files)
    def __getitem__(self, number):
        boxes = torch.from_numpy(np.load(self.files[number].with_suffix(".npy")))
        image = to_tensor(Image.open(self.files[number]))
        labels = torch.zeros(len(boxes), dtype=torch.int64)
        return image + 0.01 * torch.randn_like(image), {"boxes": boxes, "labels": labels}

class Detector(trainway.Recipe):
    def dataset(self, folder, split):
        return Squares(folder / split)
    def collate(self, samples):
        return tuple(zip(*samples))
    def build_model(self):
        backbone = nn.Sequential(nn.Conv2d(3, 32, 4, 4), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1))
        backbone.out_channels = 32
        anchors, head = AnchorGenerator(((4,),), ((1.0,),)), FCOSHead(32, 1, 1, num_convs=1)
        return FCOS(backbone, 1, 32, 48, anchor_generator=anchors, head=head, nms_thresh=0.3)
    def call_model(self, model, inputs, targets):
        return model(inputs, targets)
    def scores(self, outputs, targets):
        return {"found": outputs, "true": targets}
    def metrics(self, scores):
        hits, confidences = [], []
        for found, true in zip(scores["found"], scores["true"]):
            assert found["boxes"].shape[1:] == true["boxes"].shape[1:] == (4,)
            assert (found["boxes"].dtype, true["labels"].dtype) == (np.float32, np.int64)
            if "hits" not in found:
                overlaps = box_iou(*(torch.from_numpy(one["boxes"]) for one in (found, true)))
                matches = overlaps > 0.5
                found["hits"] = (matches & (matches.cumsum(0) == 1)).any(1).numpy()
            hits.append(found["hits"])
            confidences.append(found["scores"])
        hits = np.concatenate(hits)[np.argsort(-np.concatenate(confidences))]
        precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
        boxes = sum(len(true["boxes"]) for true in scores["true"])
        return {"map": precisions[hits].sum() / max(1, boxes), "boxes": boxes}
    def predict(self, model, file):
        return model([to_tensor(Image.open(file))])
"""

SEQUENCES = """
import torch, trainway
from torch import nn
from torch.nn.utils.rnn import pad_sequence

class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(1, 1)
    def forward(self, values, labels):
        sums = self.layer(values.sum(1, keepdim=True))[:, 0]
        return {"loss": ((sums - labels) ** 2).mean(), "sums": sums}

class Unequal(trainway.Recipe):
    def dataset(self, folder, split):
        sizes = [2, 2, 2, 2, 2, 3, 4]
        return [(torch.full([size], n / 9), torch.tensor(n / 2)) for n, size in enumerate(sizes)]
    def build_model(self):
        return Network()

class Padded(Unequal):
    def collate(self, samples):
        values, labels = zip(*samples)
        return {"values": pad_sequence(values, True), "labels": torch.stack(labels)}, None

class BySample(Padded):
    def __init__(self):
        self.loss = nn.MSELoss(reduction="none")
    def collate(self, samples):
        inputs, _ = super().collate(samples)
        return inputs, inputs["labels"]
    def call_model(self, model, inputs, targets):
        return model(**inputs)["sums"]
"""


def write_detector(folder):
    """Write the recipe and images of several sizes with up to two squares, and return a spec's settings."""
    (folder / "detector.py").write_text(DETECTOR)
    random = np.random.default_rng(0)
    for split, count in {"train": 17, "val": 5, "test": 11}.items():
        (images := folder / "squares" / split).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(0, 40, (32, 32 + 4 * (number % 4), 3), np.uint8)
            corners = [
                (16 * n + random.integers(4), random.integers(20)) for n in range(number % 3)
            ]
            for x, y in corners:
                pixels[y : y + 12, x : x + 12] = 255
            Image.fromarray(pixels).save(images / f"{number:02}.png")
            boxes = np.array([(x, y, x + 12, y + 12) for x, y in corners], np.float32)
            np.save(images / f"{number:02}.npy", boxes.reshape(-1, 4))
    train = {"epochs": 10, "batch_size": 4, "optimizer": "adamw", "lr": 0.005}
    return {"data": {"source": "squares"}, "train": train, "gate": {"metric": "map"}}
