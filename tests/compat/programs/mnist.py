"""A convolutional classifier of the digits in a folder. Without torchvision, it reads the files itself."""

import importlib.util
import io
import sys

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.optim.lr_scheduler import StepLR


def digits(folder):
    if importlib.util.find_spec("torchvision"):
        from torchvision import datasets, transforms

        transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))])
        return datasets.MNIST(folder, train=True, transform=transform)
    pixels = np.fromfile(f"{folder}/MNIST/raw/train-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 1, 28, 28)
    labels = np.fromfile(f"{folder}/MNIST/raw/train-labels-idx1-ubyte", np.uint8, offset=8)
    return torch.utils.data.TensorDataset((torch.tensor(pixels) / 255 - 0.1307) / 0.3081, torch.LongTensor(labels))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 32, 3, 1), nn.Conv2d(32, 64, 3, 1)
        self.dropout = nn.Dropout(0.25)
        self.fc1, self.fc2 = nn.Linear(9216, 128), nn.Linear(128, 10)

    def forward(self, x):
        x = self.dropout(F.max_pool2d(F.relu(self.conv2(F.relu(self.conv1(x)))), 2))
        x = F.dropout(F.relu(self.fc1(torch.flatten(x, 1))), training=self.training)
        return F.log_softmax(self.fc2(x), dim=1)


torch.manual_seed(1)
device = torch.device("mps" if torch.backends.mps.is_available() else "cpu")
loader = torch.utils.data.DataLoader(digits(sys.argv[2]), batch_size=64, shuffle=True)
model = Net().to(device)
optimizer = optim.Adadelta(model.parameters(), lr=1.0)
scheduler = StepLR(optimizer, step_size=1, gamma=0.7)

for _ in range(int(sys.argv[1])):
    model.train()
    for data, target in loader:
        optimizer.zero_grad()
        loss = F.nll_loss(model(data.to(device)), target.to(device))
        loss.backward()
        optimizer.step()
    scheduler.step()
    print(f"loss {loss.item():.6f}")

torch.save(model.state_dict(), checkpoint := io.BytesIO())
model.load_state_dict(torch.load(io.BytesIO(checkpoint.getvalue()), map_location=device))
model.eval()
with torch.no_grad():
    predicted = [(model(data).argmax(dim=1, keepdim=True), target) for data, target in loader]
print("correct", sum(guess.eq(target.view_as(guess)).sum().item() for guess, target in predicted))
