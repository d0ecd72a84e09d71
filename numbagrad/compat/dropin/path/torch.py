"""What a spawned worker finds for `import torch`. It replaces itself with numbagrad's."""

from numbagrad.compat import dropin

dropin.install()
