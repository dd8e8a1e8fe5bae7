"""Learn the pressure around a design from a sweep, and write the prediction for a new design for ParaView.

Usage: python sweep_surrogate.py RESULT_FOLDER PARAMETER

The dataset needs `location: cells`, `derived: [distance]`, a field `p`, and the splits `train` and `test`.
"""

import sys

import torch

from datakiln.mesh import FrameDataset, Normalizer, Trajectories, collate, write_xdmf

folder, parameter = sys.argv[1:]
torch.manual_seed(0)

train = FrameDataset(folder, "train", future=0, points=2048, edges=False)
loader = torch.utils.data.DataLoader(train, batch_size=4, shuffle=True, collate_fn=collate)
normalizer = Normalizer.load(folder)


def inputs(batch):
    """Return a row for each point: its place, its distance from the body, and the parameter of its run."""
    columns = {
        "mesh_pos": batch["mesh_pos"],
        "distance": batch["distance"],
        parameter: batch[parameter][batch["batch"]],
    }
    return torch.cat([torch.as_tensor(normalizer.transform(*column)).float() for column in columns.items()], dim=1)


layers = [torch.nn.LazyLinear(64), torch.nn.GELU(), torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 1)]
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for _ in range(100):
    for batch in loader:
        loss = (model(inputs(batch)) - torch.as_tensor(normalizer.transform("p", batch["p"]))).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"Mean squared error in the last batch, normalized: {loss.item():.4f}")

design = collate([FrameDataset(folder, "test", future=0, edges=False)[0]])
prediction = normalizer.inverse("p", model(inputs(design)))
write_xdmf("prediction.xdmf", Trajectories(folder, "test")[0], predicted_p=prediction[None])
