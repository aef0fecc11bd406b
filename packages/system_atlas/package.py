from spack.package import *

from spack_repo.abci.build_systems.system import SystemLibrary


class SystemAtlas(SystemLibrary):
    """The operating system's ATLAS, a tuned BLAS."""

    homepage = "https://math-atlas.sourceforge.net/"

    system_headers = ["cblas.h"]
    system_libraries = ["libatlas|libsatlas"]
    debian_packages = "libatlas-base-dev"
    redhat_packages = "atlas-devel"

    def link_folder(self, dependent: PackageBase) -> str:
        """A folder in the dependent's stage in which -lcblas and -latlas are found.

        Red Hat has both in one libsatlas.so.
        """
        folder = join_path(dependent.stage.source_path, "atlas-links")
        mkdirp(folder)
        for name in ("libcblas", "libatlas"):
            if found := self._library(self.root, "libsatlas") or self._library(self.root, name):
                force_symlink(found, join_path(folder, f"{name}.so"))
        return folder
