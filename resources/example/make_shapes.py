"""Write shapes/: synthetic pictures of discs and boxes, with COCO annotations, laid out as COCO 2017 is."""

import json
import random
from pathlib import Path

from PIL import Image, ImageDraw

SIDE = 96
CATEGORIES = [{"id": 1, "name": "disc"}, {"id": 2, "name": "box"}]

root = Path(__file__).with_name("shapes")
dice = random.Random(0)
for split, count in {"train2017": 32, "val2017": 8}.items():
    (root / split).mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for number in range(1, count + 1):
        picture = Image.new("RGB", (SIDE, SIDE), tuple(dice.randrange(190, 256) for _ in "rgb"))
        draw = ImageDraw.Draw(picture)
        for _ in range(dice.randint(1, 3)):
            size, category = dice.randint(16, 40), dice.choice(CATEGORIES)
            x, y = dice.randrange(SIDE - size), dice.randrange(SIDE - size)
            shape = draw.ellipse if category["name"] == "disc" else draw.rectangle
            shape([x, y, x + size - 1, y + size - 1], tuple(dice.randrange(180) for _ in "rgb"))
            box = {"bbox": [x, y, size, size], "area": size * size, "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": category["id"], **box})
        images.append({"id": number, "file_name": f"{number:04}.jpg", "width": SIDE, "height": SIDE})
        picture.save(root / split / images[-1]["file_name"], quality=90)
    coco = {
        "info": {"description": "synthetic"},
        "images": images,
        "annotations": annotations,
        "categories": CATEGORIES,
    }
    (root / "annotations").mkdir(exist_ok=True)
    (root / "annotations" / f"instances_{split}.json").write_text(json.dumps(coco) + "\n")
