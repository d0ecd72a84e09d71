"""What a spawned worker finds for `import torchvision`. It replaces itself with numbagrad's."""

from numbagrad import dropin

dropin.install()
dropin.alias(__name__)
