"""Uploads and artifacts."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "packs",
        sa.Column("path", sa.Text(), primary_key=True),
        sa.Column("scope", sa.Text(), nullable=False, index=True),
        sa.Column("namespace_uid", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("writing_until", sa.Double(), nullable=False),
    )
    op.create_index("packs_by_namespace", "packs", ["namespace_uid", "size"])
    op.create_table(
        "pieces",
        sa.Column("scope", sa.Text(), primary_key=True),
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("pack", sa.Text(), nullable=False, index=True),
        sa.Column("start", sa.Integer(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("used", sa.Double(), nullable=False, index=True),
        sa.Column("upload", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "artifacts",
        sa.Column("job", sa.Text(), primary_key=True),
        sa.Column("task", sa.Text(), primary_key=True),
        sa.Column("index", sa.Integer(), primary_key=True),
        sa.Column("namespace_uid", sa.Text(), nullable=False),
        sa.Column("resumes", sa.Text(), index=True),
        sa.Column("pod", sa.Text(), nullable=False),
        sa.Column("writing", sa.Integer(), nullable=False),
        sa.Column("listing", sa.Text()),
        sa.Column("attempt", sa.Integer()),
        sa.Column("saved", sa.Double(), nullable=False),
        sa.Column("final", sa.Boolean(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=False),
    )
