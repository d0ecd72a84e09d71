"""Lightning, torchmetrics and PyTorch Geometric."""

import csv
import tempfile
from pathlib import Path

import torch

from benchmarks.jobs import job, train

F = torch.nn.functional


@job()
def lightning_fit():
    import lightning
    import torchmetrics
    from lightning.pytorch.loggers import CSVLogger

    class Classifier(lightning.LightningModule):
        def __init__(self, width=128):
            super().__init__()
            self.save_hyperparameters()
            layers = torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Dropout(0.1), torch.nn.Linear(width, 10)
            kinds = torchmetrics.Accuracy, torchmetrics.F1Score, torchmetrics.AUROC
            self.model = torch.nn.Sequential(*layers)
            self.metrics = torchmetrics.MetricCollection([kind("multiclass", num_classes=10) for kind in kinds])

        def training_step(self, batch):
            self.log("loss", loss := F.cross_entropy(self.model(batch[0]), batch[1]))
            return loss

        def validation_step(self, batch):
            self.metrics.update(self.model(batch[0]), batch[1])
            self.log_dict(self.metrics)

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), lr=0.003)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)]

    x = torch.randn(4096, 64)
    data = torch.utils.data.TensorDataset(x, x[:, :10].argmax(1))
    loaders = torch.utils.data.DataLoader(data, 64, shuffle=True), torch.utils.data.DataLoader(data, 512)

    def work():
        with tempfile.TemporaryDirectory() as folder:
            checkpoint, rows = None, []
            for epochs in (2, 3):
                logger = CSVLogger(folder)
                trainer = lightning.Trainer(
                    max_epochs=epochs, logger=logger, gradient_clip_val=1, enable_progress_bar=False
                )
                trainer.fit(Classifier(), *loaders, ckpt_path=checkpoint)
                checkpoint = trainer.checkpoint_callback.best_model_path
                lines = Path(logger.log_dir, "metrics.csv").read_text().splitlines()
                rows += [[float(cell) for cell in row.values() if cell] for row in csv.DictReader(lines)]
            return rows, Classifier.load_from_checkpoint(checkpoint).eval().model(x[:2])

    return work


def _graph(nodes, edges):
    from torch_geometric.data import Data
    from torch_geometric.utils import to_undirected

    x = torch.randn(nodes, 32)
    return Data(x, to_undirected(torch.randint(nodes, (2, edges))), y=x[:, :4].argmax(1))


def _graph_models():
    from torch_geometric.nn import GAT, GCN, GraphSAGE

    models = GCN(32, 64, 2, 4, dropout=0.2), GAT(32, 64, 2, 4, heads=4), GraphSAGE(32, 64, 2, 4)
    return [(model, torch.optim.Adam(model.parameters(), lr=0.01)) for model in models]


@job()
def geometric_full_graph():
    graph, pairs = _graph(2700, 5000), _graph_models()

    def fit(model, optimizer):
        return train(model, optimizer, lambda g: F.cross_entropy(model(g.x, g.edge_index), g.y), [graph] * 10)

    return lambda: [fit(*pair) for pair in pairs]


@job()
def geometric_batches():
    from torch_geometric.loader import DataLoader
    from torch_geometric.nn import global_max_pool, global_mean_pool

    graphs, pairs = [_graph(n, 2 * n) for n in torch.randint(10, 40, (400,)).tolist()], _graph_models()

    def fit(model, optimizer):
        def loss_of(batch):
            nodes = model(batch.x, batch.edge_index)
            pooled = global_mean_pool(nodes, batch.batch) + global_max_pool(nodes, batch.batch)
            return F.cross_entropy(pooled, batch.y[batch.ptr[:-1]])

        return train(model, optimizer, loss_of, DataLoader(graphs, 32, shuffle=True))

    return lambda: [fit(*pair) for pair in pairs]
