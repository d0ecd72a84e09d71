"""PPO on a cart and pole, with a discrete and a Gaussian head."""

import sys
from collections import deque

import numpy as np
import torch
import torch.nn as nn
import torch.optim as optim
from torch.distributions.categorical import Categorical
from torch.distributions.normal import Normal

ROUNDS = int(sys.argv[1])
ENVS, STEPS = 4, 32


class CartPoles:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.state = self.rng.uniform(-0.05, 0.05, (ENVS, 4))

    def step(self, action, nudge):
        _, speed, angle, spin = self.state.T
        force = np.where(action == 1, 10.0, -10.0) + nudge[:, 0]
        swing = 15 * np.sin(angle) - 1.4 * force * np.cos(angle)
        self.state = self.state + 0.02 * np.stack([speed, force, spin, swing], 1)
        done = np.abs(self.state[:, 2]) > 0.21
        self.state[done] = self.rng.uniform(-0.05, 0.05, (done.sum(), 4))
        return self.state, np.ones(ENVS), done


def layer(inputs, outputs, gain=2**0.5):
    linear = nn.Linear(inputs, outputs)
    torch.nn.init.orthogonal_(linear.weight, gain)
    torch.nn.init.constant_(linear.bias, 0.0)
    return linear


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.critic = nn.Sequential(layer(4, 64), nn.Tanh(), layer(64, 64), nn.Tanh(), layer(64, 1, 1.0))
        self.actor = nn.Sequential(layer(4, 64), nn.Tanh(), layer(64, 64), nn.Tanh(), layer(64, 3, 0.01))
        self.log_std = nn.Parameter(torch.zeros(1, 1))

    def forward(self, x, action=None, nudge=None):
        logits, mean = self.actor(x).split([2, 1], dim=-1)
        choice, noise = Categorical(logits=logits), Normal(mean, self.log_std.expand_as(mean).exp())
        if action is None:
            action, nudge = choice.sample(), noise.sample()
        log_prob = choice.log_prob(action) + noise.log_prob(nudge).sum(1)
        return action, nudge, log_prob, choice.entropy() + noise.entropy().sum(1), self.critic(x).flatten()


np.random.seed(1)
torch.manual_seed(1)
torch.backends.cudnn.deterministic = True
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
envs, agent = CartPoles(), Agent().to(device)
optimizer = optim.Adam(agent.parameters(), lr=2.5e-4, eps=1e-5)
observations, nudges = torch.zeros((STEPS, ENVS) + (4,)).to(device), torch.zeros(STEPS, ENVS, 1, device=device)
actions, log_probs, rewards, dones, values = (torch.zeros((STEPS, ENVS)).to(device) for _ in range(5))
observation, done = torch.Tensor(envs.state).to(device), torch.zeros(ENVS)
clipped = deque(maxlen=8)

for iteration in range(ROUNDS):
    optimizer.param_groups[0]["lr"] = (1 - iteration / ROUNDS) * 2.5e-4
    for step in range(STEPS):
        observations[step], dones[step] = observation, done
        with torch.no_grad():
            action, nudges[step], log_probs[step], _, values[step] = agent(observation)
        actions[step] = action
        state, reward, ended = envs.step(action.cpu().numpy(), nudges[step].cpu().numpy())
        rewards[step] = torch.tensor(reward).to(device).view(-1)
        observation, done = torch.from_numpy(state).float(), torch.Tensor(ended).to(device)

    with torch.no_grad():
        advantages, running = torch.zeros_like(rewards), 0
        later, alive = agent.critic(observation).reshape(1, -1), 1.0 - done
        for t in reversed(range(STEPS)):
            delta = rewards[t] + 0.99 * later * alive - values[t]
            advantages[t] = running = delta + 0.99 * 0.95 * alive * running
            later, alive = values[t], 1.0 - dones[t]
        returns = (advantages + values).reshape(-1)

    order = np.arange(STEPS * ENVS)
    for _ in range(4):
        np.random.shuffle(order)
        for batch in order.reshape(4, -1):
            taken = observations.reshape(-1, 4)[batch], actions.view(-1).long()[batch], nudges.flatten(0, 1)[batch]
            _, _, log_prob, entropy, value = agent(*taken)
            ratio = (log_prob - log_probs.view(-1)[batch]).exp()
            clipped += [((ratio - 1.0).abs() > 0.2).float().mean().item()]
            advantage = advantages.view(-1)[batch]
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            policy_loss = torch.max(-advantage * ratio, -advantage * torch.clamp(ratio, 0.8, 1.2)).mean()
            loss = policy_loss - 0.01 * entropy.mean() + 0.25 * ((value - returns[batch]) ** 2).mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimizer.step()
    print(f"loss {loss.item():.6f}, entropy {entropy.mean():.6f}, clipped {np.mean(clipped):.3f}")
