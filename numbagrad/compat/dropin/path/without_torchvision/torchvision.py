"""What a spawned worker finds for `import torchvision`. It replaces itself with numbagrad's."""

from numbagrad.compat import dropin

dropin.install_vision()
