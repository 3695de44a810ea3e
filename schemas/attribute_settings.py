"""Settings of the methods that score cached regions: PASS, FOMO and the baselines."""

from typing import Literal

from pydantic import Field

from schemas.settings import Settings

NameList = Literal["object", "ground-truth", "imagenet", "llm"]


class AttributeSettings(Settings):
    per_class: int = Field(25, ge=1, description="Attributes to keep, for each known class.")
    select: bool = Field(True, description="PASS: off keeps the whole pool, at equal relevance.")
    curriculum: bool = Field(True, description="PASS: off makes one cut instead of `rounds`.")
    rounds: int = Field(4, ge=1, description="PASS: cuts from the pool to the kept attributes.")
    transport_weight: float = Field(5, ge=0, description="PASS: of the transport loss; 0 is off.")
    epsilon: float = Field(0.05, gt=0, description="PASS: the transport's entropy weight.")
    steps: int = Field(500, ge=10, description="PASS: full-batch steps in all.")
    learning_rate: float = Field(2e-4, gt=0, description="PASS: AdamW's.")
    fomo_epochs: int = Field(10, ge=1, description="FOMO's E: 500 E steps select, and E refine.")
    fomo_rate: float = Field(1e-4, gt=0, description="FOMO: AdamW's, to select and to refine.")
    names: NameList = Field("object", description="`base-zs`: the names that stand for unknowns.")

    def kept(self, pool: int, classes: int) -> int:
        return max(1, min(self.per_class * classes, pool // 2)) if self.select else pool
