"""GPyTorch and Pyro."""

import torch

from benchmarks.jobs import job, train


def _curve(count):
    x = torch.linspace(0, 1, count, dtype=torch.float64)
    return x, (6 * x).sin() + 0.2 * torch.randn_like(x)


def _fitting(model, likelihood, objective, x, y):
    import gpytorch

    model, likelihood = model.double(), likelihood.double()
    optimizer = torch.optim.Adam(torch.nn.ModuleList([model, likelihood]).parameters(), lr=0.05)

    def work():
        likelihood.train()
        losses = train(model, optimizer, lambda _: -objective(model(x), y), range(20))
        with torch.no_grad(), gpytorch.settings.fast_pred_var():
            predicted = likelihood.eval()(model.eval()(torch.linspace(0.1, 0.9, 9, dtype=x.dtype)))
            return losses, predicted.mean, predicted.variance

    return work


def _process(base, kernel, *arguments):
    import gpytorch

    class Process(base):
        def __init__(self):
            super().__init__(*[make(self) for make in arguments])
            self.mean, self.kernel = gpytorch.means.ConstantMean(), gpytorch.kernels.ScaleKernel(kernel)

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    return Process()


def _exact(kernel, count):
    import gpytorch

    (x, y), likelihood = _curve(count), gpytorch.likelihoods.GaussianLikelihood()
    model = _process(gpytorch.models.ExactGP, kernel, lambda _: x, lambda _: y, lambda _: likelihood)
    return _fitting(model, likelihood, gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, model), x, y)


@job()
def exact_gp():
    from gpytorch.kernels import RBFKernel

    return _exact(RBFKernel(), 300)


@job()
def kiss_gp():
    from gpytorch.kernels import GridInterpolationKernel, RBFKernel

    return _exact(GridInterpolationKernel(RBFKernel(), 100, 1), 1000)


@job()
def variational_gp():
    import gpytorch
    from gpytorch.variational import CholeskyVariationalDistribution, VariationalStrategy

    def strategy(model):
        return VariationalStrategy(model, x[::20].clone(), CholeskyVariationalDistribution(50))

    (x, y), likelihood = _curve(1000), gpytorch.likelihoods.GaussianLikelihood()
    model = _process(gpytorch.models.ApproximateGP, gpytorch.kernels.MaternKernel(), strategy)
    return _fitting(model, likelihood, gpytorch.mlls.VariationalELBO(likelihood, model, len(x)), x, y)


def _regression():
    import pyro
    import pyro.distributions as dist

    torch.set_default_dtype(torch.float64)
    x = torch.randn(100, 3)
    y = x @ torch.tensor([1.0, -2, 0.5]) + 0.3 * torch.randn(100)

    def model():
        weights = pyro.sample("weights", dist.Normal(torch.zeros(3), 2).to_event(1))
        noise = pyro.sample("noise", dist.HalfCauchy(1.0))
        with pyro.plate("rows", 100):
            pyro.sample("y", dist.Normal(x @ weights, noise), obs=y)

    return model


@job()
def pyro_svi():
    import pyro
    from pyro.infer import SVI, Predictive, Trace_ELBO, autoguide

    model = _regression()

    def fit(guide):
        pyro.clear_param_store()
        svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.05}), Trace_ELBO())
        return [svi.step() for _ in range(100)][::10], Predictive(model, guide=guide, num_samples=10)()["weights"]

    return lambda: [fit(kind(model)) for kind in (autoguide.AutoNormal, autoguide.AutoMultivariateNormal)]


@job()
def pyro_nuts():
    from pyro.infer import MCMC, NUTS

    model = _regression()

    def work():
        torch.manual_seed(0)
        chain = MCMC(NUTS(model), num_samples=40, warmup_steps=30, disable_progbar=True)
        chain.run()
        report = chain.diagnostics()["weights"]
        return chain.get_samples()["weights"].mean(0), report["r_hat"], report["n_eff"]

    return work
