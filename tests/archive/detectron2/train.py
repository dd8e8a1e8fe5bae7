"""An ordinary detectron2 script: one training step with two workers, then COCOEvaluator. Usage: fork|spawn"""

import math
import multiprocessing
import os
import sys

from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, build_detection_test_loader
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer
from detectron2.evaluation import COCOEvaluator, inference_on_dataset

SETTINGS = {
    "DATASETS.TRAIN": ("shapes_train",),
    "DATALOADER.NUM_WORKERS": 2,
    "INPUT.MIN_SIZE_TRAIN": (96,),
    "INPUT.MIN_SIZE_TEST": 96,
    "MODEL.DEVICE": "cpu",
    "MODEL.RESNETS.NORM": "GN",
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 8,
    "MODEL.ROI_HEADS.NUM_CLASSES": 2,
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.0,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 8,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.MAX_ITER": 1,
    "SOLVER.STEPS": (),
    "SEED": 0,
}

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    root = os.path.join(os.getenv("DETECTRON2_DATASETS", "datasets"), "coco")
    for split in ("train", "val"):
        register_coco_instances(
            f"shapes_{split}", {}, f"{root}/annotations/instances_{split}2017.json", f"{root}/{split}2017"
        )
    assert len(DatasetCatalog.get("shapes_train")) == 32

    config = get_cfg()
    config.merge_from_list([each for setting in SETTINGS.items() for each in setting])
    os.makedirs(config.OUTPUT_DIR, exist_ok=True)
    trainer = DefaultTrainer(config)
    trainer.train()
    loss = trainer.storage.history("total_loss").latest()

    evaluator = COCOEvaluator("shapes_val", output_dir=config.OUTPUT_DIR)
    scores = inference_on_dataset(trainer.model, build_detection_test_loader(config, "shapes_val"), evaluator)
    assert math.isfinite(loss)
    assert 0 <= scores["bbox"]["AP"] <= 100
    print(f"{sys.argv[1]}: loss {loss:.3f}, AP {scores['bbox']['AP']:.3f}")
