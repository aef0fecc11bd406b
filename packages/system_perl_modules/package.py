from spack_repo.abci.build_systems.system import SystemLibrary


class SystemPerlModules(SystemLibrary):
    """The operating system's Perl with its standard modules, which minimal images omit."""

    homepage = "https://www.perl.org/"

    # prove comes with the whole of Perl, and not with perl-base or perl-interpreter.
    system_programs = ["prove", "perl"]
    debian_packages = "perl"
    redhat_packages = "perl"
