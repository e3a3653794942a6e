// A workflow in a team's own Temporal namespace, which reaches Muster through a Nexus endpoint.
import * as workflow from '@temporalio/workflow';
import * as nexus from 'nexus-rpc';

type Job = Record<string, unknown>;
type Status = { phase: string; results: { message?: string }[] };

const service = nexus.service('muster', {
  run_job: nexus.operation<Job, Status>(),
  status: nexus.operation<{ name: string; namespace: string }, Status>(),
});

export async function runAndCancel(endpoint: string, namespace: string): Promise<string[]> {
  const muster = workflow.createNexusServiceClient({ service, endpoint });
  const options = { scheduleToStartTimeout: '60s' } as const;
  const name = `unwanted-${workflow.uuid4().slice(0, 8)}`;

  // Cancelling the scope cancels the operation, and so the job.
  const scope = new workflow.CancellationScope();
  const unwanted = scope.run(() =>
    muster.executeOperation('run_job', { name, namespace, command: 'exec sleep 3600' }, options),
  );
  const command = 'printf "rank $MUSTER_RANK" > "$MUSTER_TERMINATION_LOG"';
  const job = { generateName: 'ranks-', namespace, replicas: 2, command };
  const gang = await muster.executeOperation('run_job', job, options);
  scope.cancel();
  await unwanted.catch((error) => {
    if (!workflow.isCancellation(error)) throw error;
  });

  const other = await muster.executeOperation('status', { name, namespace }, options);
  return [...gang.results.map((pod) => pod.message ?? ''), `The other job is ${other.phase}.`];
}
