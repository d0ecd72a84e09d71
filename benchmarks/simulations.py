"""Numba programs as people write them, for `benchmarks.differentiated`. Each maker gives a function and its arguments.

The gradient is by the first argument.
"""

import math
from collections import namedtuple

import numpy as np
from numba import njit, prange

PROGRAMS = {}


def program(make):
    PROGRAMS[make.__name__] = make
    return make


@program
def wave(rng, size=128, steps=500):
    @njit
    def misfit(speed, first, target, steps):
        n, m = first.shape
        before, now, after = first.copy(), first.copy(), np.zeros((n, m))
        for _ in range(steps):
            for i in range(1, n - 1):
                for j in range(1, m - 1):
                    bend = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
                    after[i, j] = 2 * now[i, j] - before[i, j] + speed[i, j] * bend
            before, now, after = now, after, before
        return ((now - target) ** 2).sum()

    x = np.linspace(-1, 1, size)
    first = np.exp(-40 * (x[:, None] ** 2 + x**2))
    return misfit, (0.2 + 0.05 * rng.random((size, size)), first, rng.random((size, size)), steps)


@program
def rainfall(rng, days=3650):
    @njit
    def error(p, rain, warmth, demand, observed):
        melt_rate, capacity, shape, limit, quick, slow, seepage, threshold = p
        snow, soil, upper, lower, total = 0.0, 50.0, 0.0, 10.0, 0.0
        for t in range(len(rain)):
            if warmth[t] < threshold:
                snow += rain[t]
                water = 0.0
            else:
                melt = min(snow, melt_rate * (warmth[t] - threshold))
                snow -= melt
                water = rain[t] + melt
            recharge = water * (soil / capacity) ** shape
            soil += water - recharge
            soil -= demand[t] * min(1.0, soil / (limit * capacity))
            if soil > capacity:
                recharge += soil - capacity
                soil = capacity
            upper += recharge
            sinking = min(upper, seepage)
            upper -= sinking
            lower += sinking
            flow = quick * upper + slow * lower
            upper -= quick * upper
            lower -= slow * lower
            total += (flow - observed[t]) ** 2
        return total / len(rain)

    rain = rng.exponential(6, days) * (rng.random(days) < 0.4)
    warmth = 8 + 12 * np.sin(np.arange(days) / 58.1) + rng.normal(0, 3, days)
    p = np.array([3.0, 200.0, 2.2, 0.7, 0.3, 0.02, 1.5, 0.5])
    return error, (p, rain, warmth, np.maximum(warmth, 0) / 8, rng.random(days) * 3)


@program
def lennard_jones(rng, side=10):
    @njit
    def energy(x):
        total = 0.0
        for i in range(len(x)):
            for j in range(i + 1, len(x)):
                r2 = (x[i, 0] - x[j, 0]) ** 2 + (x[i, 1] - x[j, 1]) ** 2 + (x[i, 2] - x[j, 2]) ** 2
                s6 = 1 / r2**3
                total += 4 * (s6 * s6 - s6)
        return total

    return energy, (1.1 * np.indices((side,) * 3).reshape(3, -1).T.copy() + 0.05 * rng.random((side**3, 3)),)


@program
def kalman(rng, steps=1000):
    @njit
    def likelihood(transition, seen, sensor):
        n, m = len(transition), len(sensor)
        mean, spread, total = np.zeros(n), np.eye(n), 0.0
        for y in seen:
            mean = transition @ mean
            spread = transition @ spread @ transition.T + 0.1 * np.eye(n)
            surprise = y - sensor @ mean
            doubt = sensor @ spread @ sensor.T + 0.5 * np.eye(m)
            inverse = np.linalg.inv(doubt)
            gain = spread @ sensor.T @ inverse
            mean = mean + gain @ surprise
            spread = spread - gain @ sensor @ spread
            total += surprise @ inverse @ surprise + np.log(np.linalg.det(doubt))
        return total

    return likelihood, (0.8 * np.eye(6) + 0.05 * rng.random((6, 6)), rng.normal(size=(steps, 3)), rng.random((3, 6)))


@program
def option_pricer(rng, paths=2000):
    @njit
    def price(market, strike, barrier, paths, steps):
        spot, rate, volatility = market
        np.random.seed(1)
        dt, total = 1 / steps, 0.0
        for _ in prange(paths):
            s, mean = spot, 0.0
            for _ in range(steps):
                s *= math.exp((rate - volatility**2 / 2) * dt + volatility * math.sqrt(dt) * np.random.randn())
                if s > barrier:
                    break
                mean += s / steps
            else:
                total += max(mean - strike, 0.0)
        return math.exp(-rate) * total / paths

    return price, (np.array([100.0, 0.03, 0.25]), 95.0, 160.0, paths, 100)


Vector = namedtuple("Vector", "x y z")


@program
def ray_tracer(rng, size=128):
    @njit
    def dot(a, b):
        return a.x * b.x + a.y * b.y + a.z * b.z

    @njit
    def along(origin, direction, t):
        return Vector(origin.x + t * direction.x, origin.y + t * direction.y, origin.z + t * direction.z)

    @njit
    def distance(ball, origin, direction):
        off = Vector(origin.x - ball[0], origin.y - ball[1], origin.z - ball[2])
        b = dot(off, direction)
        reach = b * b - dot(off, off) + ball[3] ** 2
        if reach <= 0:
            return np.inf
        t = -b - math.sqrt(reach)
        return t if t > 1e-6 else np.inf

    @njit
    def mismatch(balls, target):
        total, n = 0.0, len(target)
        for i, j in np.ndindex(target.shape):
            u, v = i / n - 0.5, j / n - 0.5
            scale = 1 / math.sqrt(u * u + v * v + 1)
            origin, direction = Vector(0.0, 0.0, 0.0), Vector(u * scale, v * scale, scale)
            light, weight = 0.0, 1.0
            for _ in range(3):
                nearest, hit = np.inf, -1
                for k, ball in enumerate(balls):
                    t = distance(ball, origin, direction)
                    if t < nearest:
                        nearest, hit = t, k
                if hit < 0:
                    break
                origin, (x, y, z, radius) = along(origin, direction, nearest), balls[hit]
                normal = Vector((origin.x - x) / radius, (origin.y - y) / radius, (origin.z - z) / radius)
                light += weight * max(0.0, dot(normal, Vector(0.6, 0.0, -0.8)))
                direction, weight = along(direction, normal, -2 * dot(direction, normal)), weight / 2
            total += (light - target[i, j]) ** 2
        return total

    return mismatch, (rng.random((12, 4)) * [4, 4, 3, 0.5] + [-2, -2, 5, 0.3], rng.random((size, size)))


@program
def finite_volumes(rng, cells=1000):
    @njit
    def fluxes(depth, discharge, out):
        for i in range(len(depth) - 1):
            left, right = discharge[i] / depth[i], discharge[i + 1] / depth[i + 1]
            fastest = max(abs(left) + math.sqrt(9.8 * depth[i]), abs(right) + math.sqrt(9.8 * depth[i + 1]))
            push = discharge[i] * left + discharge[i + 1] * right + 4.9 * (depth[i] ** 2 + depth[i + 1] ** 2)
            out[0, i] = (discharge[i] + discharge[i + 1] - fastest * (depth[i + 1] - depth[i])) / 2
            out[1, i] = (push - fastest * (discharge[i + 1] - discharge[i])) / 2

    @njit
    def flood(first, end):
        depth, discharge, flux = first.copy(), np.full(len(first), 0.1), np.empty((2, len(first) - 1))
        time, dx = 0.0, 1 / len(first)
        while time < end:
            dt = min(0.4 * dx / np.max(np.abs(discharge / depth) + np.sqrt(9.8 * depth)), end - time)
            fluxes(depth, discharge, flux)
            depth[1:-1] -= dt / dx * (flux[0, 1:] - flux[0, :-1])
            discharge[1:-1] -= dt / dx * (flux[1, 1:] - flux[1, :-1])
            time += dt
        return np.sum(discharge**2) * dx

    return flood, (1 + np.exp(-50 * np.linspace(-1, 1.1, cells) ** 2), 0.05)


@program
def time_warping(rng, length=400):
    @njit
    def soft_distance(a, b, softness):
        cost = np.full((len(a) + 1, len(b) + 1), 1e30)
        cost[0, 0] = 0
        for i, x in enumerate(a):
            for j, y in enumerate(b):
                ways = cost[i, j], cost[i + 1, j], cost[i, j + 1]
                least, weight = min(ways), 0.0
                for way in ways:
                    weight += math.exp((least - way) / softness)
                cost[i + 1, j + 1] = (x - y) ** 2 + least - softness * math.log(weight)
        return cost[-1, -1]

    return soft_distance, (rng.normal(size=length), rng.normal(size=length), 1.0)


@program
def hidden_markov(rng, steps=5000):
    @njit
    def likelihood(scores, emission, seen):
        transition = np.exp(scores)
        transition /= transition.sum(axis=1).reshape(-1, 1)
        belief, total = np.ones(len(scores)) / len(scores), 0.0
        for symbol in seen:
            belief = np.dot(belief, transition) * emission[:, symbol]
            total += np.log(belief.sum())
            belief /= belief.sum()
        return total

    return likelihood, (rng.normal(size=(16, 16)), rng.random((16, 30)), rng.integers(0, 30, steps))


@program
def epidemic(rng, steps=2000):
    @njit
    def rates(y, p):
        infections = p[0] * y[0] * y[2]
        return np.array([p[3] * y[3] - infections, infections - p[1] * y[1], p[1] * y[1] - p[2] * y[2], p[2] * y[2]])

    @njit
    def error(p, cases, dt):
        y, total = np.array([0.99, 0.0, 0.01, 0.0]), 0.0
        for seen in cases:
            a = rates(y, p)
            b = rates(y + dt / 2 * a, p)
            c = rates(y + dt / 2 * b, p)
            y = y + dt / 6 * (a + 2 * b + 2 * c + rates(y + dt * c, p))
            total += (y[2] - seen) ** 2
        return total

    return error, (np.array([0.5, 0.2, 0.1, 0.001]), rng.random(steps) / 10, 0.1)


@program
def orbits(rng, bodies=64, steps=200):
    @njit
    def drift(first_velocity, first, mass, steps):
        x, v = first.copy(), first_velocity.copy()
        for _ in range(steps):
            for i in range(len(x)):
                for j in range(i):
                    dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
                    pull = 0.001 / (dx * dx + dy * dy + dz * dz + 0.1) ** 1.5
                    for k, d in enumerate((dx, dy, dz)):
                        v[i, k] += mass[j] * pull * d
                        v[j, k] -= mass[i] * pull * d
            x += 0.001 * v
        return np.sum(x * x)

    return drift, (rng.normal(size=(bodies, 3)), rng.normal(size=(bodies, 3)), rng.random(bodies), steps)


@program
def implicit_heat(rng, cells=500, steps=200):
    @njit
    def solve(lower, middle, upper, right):
        middle, x = middle.copy(), right.copy()
        for i in range(1, len(x)):
            factor = lower[i - 1] / middle[i - 1]
            middle[i] -= factor * upper[i - 1]
            x[i] -= factor * x[i - 1]
        x[-1] /= middle[-1]
        for i in range(len(x) - 2, -1, -1):
            x[i] = (x[i] - upper[i] * x[i + 1]) / middle[i]
        return x

    @njit
    def spread(conduction, heat, steps):
        middle = np.ones(len(heat))
        middle[1:] += conduction
        middle[:-1] += conduction
        for _ in range(steps):
            heat = solve(-conduction, middle, -conduction, heat)
        return heat.var()

    return spread, (rng.random(cells - 1), rng.random(cells), steps)


@program
def particles_in_cells(rng, count=20000, steps=10):
    @njit
    def field_energy(first, speed, cells, steps):
        x, v, total = first.copy(), speed.copy(), 0.0
        for _ in range(steps):
            charge = np.zeros(cells)
            for position in x:
                cell = math.floor(position)
                charge[cell % cells] += cell + 1 - position
                charge[(cell + 1) % cells] += position - cell
            field = np.cumsum(charge - charge.mean()) / len(x)
            for k in range(len(x)):
                cell = math.floor(x[k])
                v[k] += field[cell % cells] * (cell + 1 - x[k]) + field[(cell + 1) % cells] * (x[k] - cell)
                x[k] += 0.1 * v[k]
            total += field @ field
        return total

    return field_energy, (rng.random(count) * 64, rng.normal(size=count), 64, steps)


@program
def network(rng, batch=256, width=256):
    @njit
    def loss(weights, x, wanted):
        for layer in range(len(weights)):
            x = np.maximum(x @ weights[layer], 0)
        return np.mean((x - wanted) ** 2)

    return loss, (rng.normal(size=(3, width, width)) / 12, rng.normal(size=(batch, width)), rng.random((batch, width)))


@program
def gaussian_process(rng, points=300):
    @njit
    def evidence(p, x, y):
        covariance = p[0] * np.exp(-((x.reshape(-1, 1) - x) ** 2) / p[1]) + p[2] * np.eye(len(x))
        return y @ np.linalg.solve(covariance, y) + 2 * np.log(np.diag(np.linalg.cholesky(covariance))).sum()

    return evidence, (np.array([1.0, 0.5, 0.1]), rng.normal(size=points), rng.normal(size=points))


@program
def regression(rng, rows=5000, columns=200):
    @njit
    def loss(w, x, y):
        return np.sum(np.log1p(np.exp(-y * (x @ w)))) + w @ w

    return loss, (rng.normal(size=columns) / 14, rng.normal(size=(rows, columns)), np.sign(rng.normal(size=rows)))


@program
def blur(rng, size=256):
    @njit(parallel=True, fastmath=True)
    def error(image, kernel, wanted):
        total = 0.0
        for i in prange(len(wanted)):
            for j in range(wanted.shape[1]):
                value = 0.0
                for a in range(5):
                    for b in range(5):
                        value += kernel[a, b] * image[i + a, j + b]
                total += (value - wanted[i, j]) ** 2
        return total

    return error, (rng.random((size + 4, size + 4)), rng.random((5, 5)), rng.random((size, size)))


@program
def binomial_tree(rng, depth=2000):
    @njit(fastmath=True)
    def american_put(market, strike, depth):
        spot, rate, volatility = market
        up, growth = math.exp(volatility / math.sqrt(depth)), math.exp(rate / depth)
        chance = (growth - 1 / up) / (up - 1 / up)
        prices = spot * up ** (2.0 * np.arange(depth + 1) - depth)
        values = np.maximum(strike - prices, 0)
        for level in range(depth, 0, -1):
            for i in range(level):
                prices[i] *= up
                values[i] = max((chance * values[i + 1] + (1 - chance) * values[i]) / growth, strike - prices[i])
        return values[0]

    return american_put, (np.array([100.0, 0.05, 0.2]), 103.0, depth)


@program
def reaction(rng, size=96, steps=200):
    @njit
    def bend(u):
        return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]

    @njit
    def pattern(p, first, steps):
        u, v = 1 - first, first.copy()
        for _ in range(steps):
            made = u[1:-1, 1:-1] * v[1:-1, 1:-1] ** 2
            u[1:-1, 1:-1] += p[0] * bend(u) - made + p[2] * (1 - u[1:-1, 1:-1])
            v[1:-1, 1:-1] += p[1] * bend(v) + made - (p[2] + p[3]) * v[1:-1, 1:-1]
        return v.mean()

    return pattern, (np.array([0.16, 0.08, 0.035, 0.06]), rng.random((size, size)) / 2, steps)


@program
def relaxation(rng, size=24):
    @njit(fastmath=True)
    def potential(conduction, sweeps):
        n = len(conduction)
        old, new = np.zeros((n, n, n)), np.zeros((n, n, n))
        for _ in range(sweeps):
            for i in range(1, n - 1):
                for j in range(1, n - 1):
                    for k in range(1, n - 1):
                        around = old[i - 1, j, k] + old[i + 1, j, k] + old[i, j - 1, k] + old[i, j + 1, k]
                        new[i, j, k] = (1 + conduction[i, j, k] * (around + old[i, j, k - 1] + old[i, j, k + 1])) / 6
            old, new = new, old
        return old.sum()

    return potential, (rng.random((size,) * 3), 400)


@program
def knapsack(rng, items=200, room=5000):
    @njit
    def best(worth, weights, room):
        table = np.zeros((len(worth) + 1, room + 1))
        for i in range(len(worth)):
            for w in range(room + 1):
                table[i + 1, w] = table[i, w]
                if w >= weights[i]:
                    table[i + 1, w] = max(table[i, w], table[i, w - weights[i]] + worth[i])
        return table[-1, -1]

    return best, (rng.random(items), rng.integers(1, 100, items), room)


@program
def rosenbrock(rng, size=1000):
    @njit(fastmath=True)
    def valley(x):
        total = 0.0
        for i in range(len(x) - 1):
            total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
        return total

    return valley, (rng.random(size),)
