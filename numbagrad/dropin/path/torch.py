"""What a spawned worker finds for `import torch`. It replaces itself with numbagrad's."""

from numbagrad import dropin

dropin.install()
dropin.alias(__name__)
