"""Settings of `owod predict`."""

from pydantic import Field

from schemas.settings import Device, LocalPath, Settings

USUAL_NMS = 0.45


class DisplaySettings(Settings):
    threshold: float | None = Field(
        None, ge=0, le=1, description="The least score; else the run's own, for each side."
    )
    unknown_threshold: float | None = Field(None, ge=0, le=1, description="For unknowns alone.")
    top_k: int = Field(100, ge=1, description="Most detections per image.")
    nms: float = Field(
        USUAL_NMS, gt=0, le=1, description="The IoU above which two boxes, of any class, are one."
    )


class PredictSettings(DisplaySettings):
    images: tuple[LocalPath, ...] = Field(min_length=1, description="Photos, or folders of them.")
    run: LocalPath = Field(description="A finished run.")
    out: LocalPath = Field(description="The folder for `detections.json` and the drawn images.")
    device: Device = "auto"
