"""A real git repository of the owner's, in a throwaway home."""

import subprocess

IDENTITY = ("-c", "user.name=Owner", "-c", "user.email=owner@example.org")


class OwnersRepository:
    def __init__(self, folder, home):
        self.folder = folder
        self.env = {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin", "GIT_OPTIONAL_LOCKS": "0"}
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments, cwd=None):
        argv = ["git", *IDENTITY, *map(str, arguments)]
        return subprocess.run(
            argv, cwd=cwd or self.folder, env=self.env, check=True, capture_output=True, text=True
        ).stdout.strip()

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def commit(self, files):
        for name, text in files.items():
            self.write(name, text)
        self.git("add", "--force", *files)
        self.git("commit", "--quiet", "--no-verify", "--no-gpg-sign", "-m", "The owner's work")
        return self

    def branches(self):
        return self.git("for-each-ref", "--format=%(refname:short)", "refs/heads/heartbeat").split()

    def changed_on(self, branch):
        return self.git("diff", "--name-only", f"main...{branch}").splitlines()

    def checkout(self):
        """The bytes of the owner's files, index and HEAD."""
        files = [path for path in self.folder.rglob("*") if ".git" not in path.parts and path.is_file()]
        own = [self.folder / ".git" / name for name in ("index", "HEAD", "refs/heads/main", "config")]
        return {path: path.read_bytes() for path in (*files, *own) if path.exists()}
