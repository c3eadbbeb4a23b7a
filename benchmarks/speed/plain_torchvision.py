"""A plain torchvision script with the model and settings of the preset `bccd` or `camvid`.

`python -m benchmarks.speed.plain_torchvision bccd FOLDER EPOCHS SEED WORKERS` prints each epoch's
seconds, and the score on the validation split.
"""

from __future__ import annotations

import contextlib
import json
import sys
import time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import timm
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOSHead
from torchvision.ops import FeaturePyramidNetwork
from torchvision.transforms import v2
from transformers import get_cosine_schedule_with_warmup

CELLS = ["background", "Platelets", "RBC", "WBC"]
STREET_CLASSES, WIDTH, BATCH = 11, 64, 4
FILL: Any = {tv_tensors.Image: (124, 116, 104), tv_tensors.Mask: 255}
AUGMENT = [
    v2.RandomAffine(0, (0.1, 0.1), (0.775, 1.29), None, v2.InterpolationMode.BILINEAR, FILL),
    v2.RandomHorizontalFlip(),
    v2.ColorJitter(0.2, 0.2, 0.2),
]
TO_FLOAT = v2.ToDtype(torch.float32, scale=True)


class Backbone(nn.Module):
    def __init__(self, levels: int) -> None:
        super().__init__()
        self.body = timm.create_model(
            "mobilenetv3_large_100.ra_in1k",
            True,
            features_only=True,
            out_indices=tuple(range(-levels, 0)),
        )
        self.fpn = FeaturePyramidNetwork(self.body.feature_info.channels(), WIDTH)
        self.out_channels = WIDTH

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        self.body.eval()  # Batch norm keeps its statistics.
        return self.fpn({str(level): one for level, one in enumerate(self.body(images))})


class Cells(Dataset):
    def __init__(self, root: Path, split: str) -> None:
        self.root, self.names = root, (root / f"ImageSets/Main/{split}.txt").read_text().split()
        steps = [v2.Resize((240, 320)), *AUGMENT] if split == "train" else []
        self.transform = v2.Compose([*steps, v2.SanitizeBoundingBoxes(), TO_FLOAT])

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, number: int) -> Any:
        name, sides = self.names[number], ("xmin", "ymin", "xmax", "ymax")
        image = tv_tensors.Image(decode_image(str(self.root / f"JPEGImages/{name}.jpg")))
        objects = ElementTree.parse(self.root / f"Annotations/{name}.xml").findall("object")
        corners = [[float(one.findtext(f"bndbox/{side}")) for side in sides] for one in objects]
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.shape[1:])
        labels = torch.tensor([CELLS.index(one.findtext("name")) for one in objects])
        return self.transform(image, {"boxes": boxes, "labels": labels})

    @staticmethod
    def collate(samples: list[Any]) -> Any:
        return tuple(map(list, zip(*samples, strict=True)))

    @staticmethod
    def build_model() -> nn.Module:
        head = FCOSHead(WIDTH, 1, len(CELLS), num_convs=2)
        nn.init.constant_(head.regression_head.bbox_reg.bias, 2)
        anchors = AnchorGenerator(((8,), (16,), (32,)), ((1.0,),) * 3)
        options = {"anchor_generator": anchors, "score_thresh": 0.05, "detections_per_img": 300}
        return FCOS(Backbone(3), len(CELLS), 240, 320, head=head, **options)

    @staticmethod
    def loss(model: nn.Module, images: Any, targets: Any) -> torch.Tensor:
        return sum(model(images, targets).values())

    def score(self, model: nn.Module) -> float:
        truth, found = [], []
        for number, (image, target) in enumerate(map(self.__getitem__, range(len(self)))):
            for boxes, into in ((target, truth), (model([image])[0], found)):
                for place, (left, top, right, bottom) in enumerate(boxes["boxes"].tolist()):
                    box = {"image_id": number, "category_id": int(boxes["labels"][place])}
                    box |= {"id": len(into) + 1, "bbox": [left, top, right - left, bottom - top]}
                    box |= {"area": (right - left) * (bottom - top), "iscrowd": 0}
                    into.append(box | {"score": float(boxes.get("scores", boxes["labels"])[place])})
        coco = COCO()
        coco.dataset = {"annotations": truth, "categories": [{"id": n} for n in (1, 2, 3)]}
        coco.dataset |= {"images": [{"id": n} for n in range(len(self))], "info": {}}
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(found), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        return float(evaluation.stats[1])


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = Backbone(4)
        self.classifier = nn.Sequential(
            *(nn.GroupNorm(8, WIDTH), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False)),
            *(nn.GroupNorm(8, WIDTH), nn.ReLU(), nn.Conv2d(WIDTH, STREET_CLASSES, 1)),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        *finer, merged = self.backbone(images).values()
        for level in reversed(finer):
            merged = level + functional.interpolate(merged, level.shape[2:], mode="bilinear")
        return functional.interpolate(self.classifier(merged), images.shape[2:], mode="bilinear")


class Streets(Dataset):
    collate = None
    build_model = Segmenter

    def __init__(self, root: Path, split: str) -> None:
        self.images, self.masks = (
            sorted((root / "images" / split).iterdir()),
            root / "masks" / split,
        )
        normalize = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        steps = [v2.Pad((0, 0, 16, 12), FILL), *(AUGMENT if split == "train" else [])]
        self.transform = v2.Compose([*steps, TO_FLOAT, normalize])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, number: int) -> Any:
        image = tv_tensors.Image(decode_image(str(file := self.images[number])))
        mask = tv_tensors.Mask(decode_image(str(self.masks / f"{file.stem}.png"))[0])
        image, mask = self.transform(image, mask)
        return image, mask.long()

    @staticmethod
    def loss(model: nn.Module, images: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        logits = model(images)
        truth = masks[:, None] == torch.arange(STREET_CLASSES)[:, None, None]
        expected, true = logits.softmax(1) * (masks[:, None] != 255), truth.sum((2, 3))
        dice = 2 * (expected * truth).sum((2, 3)) / (expected.sum((2, 3)) + true).clamp(min=1)
        dice_loss = (((1 - dice) * (true > 0)).sum(1) / (true > 0).sum(1)).mean()
        return functional.cross_entropy(logits, masks, ignore_index=255) + dice_loss

    def score(self, model: nn.Module) -> float:
        pairs = torch.zeros(STREET_CLASSES**2)
        for images, masks in DataLoader(self, BATCH):
            codes = (masks * STREET_CLASSES + model(images).argmax(1))[masks != 255]
            pairs += codes.bincount(minlength=len(pairs))
        pairs = pairs.view(STREET_CLASSES, -1)
        return float((pairs.diag() / (pairs.sum(0) + pairs.sum(1) - pairs.diag())).nanmean())


def main(preset: str, root: Path, epochs: int, seed: int, workers: int) -> None:
    torch.manual_seed(seed)
    kind = {"bccd": Cells, "camvid": Streets}[preset]
    loader = DataLoader(
        kind(root, "train"), BATCH, True, num_workers=workers, collate_fn=kind.collate
    )
    model, steps, seconds = kind.build_model(), epochs * len(loader), []
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    schedule = get_cosine_schedule_with_warmup(optimizer, steps // 10, steps)
    for _ in range(epochs):
        started = time.perf_counter()
        for images, targets in loader:
            kind.loss(model, images, targets).backward()
            optimizer.step(), schedule.step(), optimizer.zero_grad()
        seconds.append(time.perf_counter() - started)
    with torch.no_grad(), contextlib.redirect_stdout(sys.stderr):
        score = kind(root, "val").score(model.eval())
    print(json.dumps({"seconds": seconds, "images": len(loader.dataset), "score": score}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
