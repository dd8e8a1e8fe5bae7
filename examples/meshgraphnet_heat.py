"""Simulate heat on plates, train a small MeshGraphNet on the solver's files, and write its rollout for ParaView.

With the extra `simulations` and PyTorch installed: python examples/meshgraphnet_heat.py FOLDER
Then open FOLDER/rollout.xdmf.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyvista
import torch
from torch import nn
from torch.utils.data import DataLoader

from datakiln import SNAKEFILE
from datakiln.mesh import FrameDataset, Normalizer, Trajectories, collate, write_xdmf

RUNS, FRAMES, SIDE = 20, 16, 12
EPOCHS, WIDTH, NOISE = 4, 32, 0.002

CONFIG = """\
datasets:
  heat:
    kind: mesh
    source: runs/*
    fields: {temperature: T, node_type: held}
    dimensions: 2
    splits: {train: 1, test: plate_0}
"""


def simulate(folder: Path, seed: int) -> None:
    """Stand in for a solver: hot spots spread over an irregular mesh whose rim is held at 0. The data is synthetic."""
    random = np.random.default_rng(seed)
    points = np.mgrid[:SIDE, :SIDE, :1].reshape(3, -1).T.astype(float)
    rim = ((points[:, :2] == 0) | (points[:, :2] == SIDE - 1)).any(axis=1)
    points[~rim, :2] += random.uniform(-0.25, 0.25, ((~rim).sum(), 2))
    mesh = pyvista.PolyData(points).delaunay_2d().cast_to_unstructured_grid()
    first, second = mesh.extract_all_edges().lines.reshape(-1, 3)[:, 1:].T
    conductance = 0.08 / np.linalg.norm(points[first] - points[second], axis=1)
    spots = random.uniform(2, SIDE - 3, (3, 1, 2))
    temperature = np.exp(-((points[:, :2] - spots) ** 2).sum(axis=2) / 3).sum(axis=0) * ~rim
    folder.mkdir(parents=True, exist_ok=True)
    for frame in range(FRAMES):
        mesh["T"], mesh["held"] = temperature, rim.astype(int)
        mesh.save(folder / f"step_{frame}.vtu")
        flow = conductance * (temperature[first] - temperature[second])
        temperature = temperature + (np.bincount(second, flow, len(rim)) - np.bincount(first, flow, len(rim))) * ~rim


def mlp(inputs: int, outputs: int = WIDTH) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.GELU(), nn.Linear(WIDTH, outputs))


class MeshGraphNet(nn.Module):
    """Encodes nodes and edges, passes messages along the edges, and decodes each node's change over one step."""

    def __init__(self, normalizer: Normalizer, rounds: int = 2) -> None:
        super().__init__()
        self.normalizer = normalizer
        self.encode_nodes, self.encode_edges, self.decode = mlp(1), mlp(3), mlp(WIDTH, 1)
        self.update_edges = nn.ModuleList(mlp(3 * WIDTH) for _ in range(rounds))
        self.update_nodes = nn.ModuleList(mlp(2 * WIDTH) for _ in range(rounds))

    def forward(self, graph: dict[str, np.ndarray]) -> torch.Tensor:
        """Return the (nodes, 1) temperatures one step later, for a sample or a batch."""
        graph = {key: torch.as_tensor(array) for key, array in graph.items()}
        nodes = self.encode_nodes(self.normalizer.transform("temperature", graph["temperature"]))
        edges = self.encode_edges(self.normalizer.transform("edges", graph["edge_attr"]))
        senders, receivers = graph["edge_index"]
        for update_edges, update_nodes in zip(self.update_edges, self.update_nodes, strict=True):
            edges = edges + update_edges(torch.cat([edges, nodes[senders], nodes[receivers]], dim=1))
            incoming = torch.zeros_like(nodes).index_add(0, receivers, edges)
            nodes = nodes + update_nodes(torch.cat([nodes, incoming], dim=1))
        change = self.normalizer.inverse("temperature", self.decode(nodes), of="delta", noise=NOISE)
        return graph["temperature"] + change * (graph["node_type"] == 0)


def train(results: Path) -> MeshGraphNet:
    model = MeshGraphNet(Normalizer.load(results))
    frames = FrameDataset(results, "train", noise={"temperature": NOISE}, seed=0)
    loader = DataLoader(frames, batch_size=4, shuffle=True, collate_fn=collate)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=EPOCHS * len(loader))
    for epoch in range(EPOCHS):
        frames.set_epoch(epoch)
        for batch in loader:
            loss = nn.functional.mse_loss(model(batch), torch.as_tensor(batch["next_temperature"])) / NOISE**2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    return model


@torch.no_grad()
def roll_out(model: MeshGraphNet, results: Path, out: Path) -> None:
    """Predict a whole run that the model has not seen, from its first frame alone."""
    sample, truth = FrameDataset(results, "test")[0], Trajectories(results, "test")[0]
    predicted = [sample["temperature"]]
    for _ in range(FRAMES - 1):
        predicted.append(model(sample | {"temperature": predicted[-1]}).numpy())
    write_xdmf(out, truth, predicted=predicted)
    for name, guess in (("rollout", predicted[-1]), ("persistence", predicted[0])):
        print(f"{name}: RMSE {np.sqrt(np.mean((guess - truth['temperature'][-1]) ** 2)):.4f} at the last frame")


def main(folder: Path) -> None:
    for run in range(RUNS):
        simulate(folder / "runs" / f"plate_{run}", seed=run)
    (folder / "heat.yaml").write_text(CONFIG)
    workflow = ["--snakefile", SNAKEFILE, "--configfile", "heat.yaml", "--cores", "2", "--quiet", "all"]
    subprocess.run([sys.executable, "-m", "snakemake", *workflow], cwd=folder, check=True)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # Graphs this small gain nothing from more.
    roll_out(train(folder / "results" / "heat"), folder / "results" / "heat", folder / "rollout.xdmf")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
