"""The detector that a run's settings describe."""

from trainer.model.detector import QueryDetector
from trainer.model.faster_rcnn import TwoStageDetector
from trainer.model.patch_neck import PatchNeck
from trainer.model.resnet_fpn import ResNetFpn
from trainer.run_folder import RunRecord

Network = QueryDetector | TwoStageDetector


def build_detector(record: RunRecord) -> Network:
    sizes, features, classes = record.settings.model, record.features, len(record.classes)
    if sizes.architecture == "faster-rcnn":
        return TwoStageDetector(classes)
    if features is None:
        return QueryDetector(ResNetFpn(sizes.width), classes, sizes)
    neck = PatchNeck(features.width, features.patch, sizes.width, classes)
    return QueryDetector(neck, classes, sizes)
