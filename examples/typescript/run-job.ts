// Runs a gang of two with Temporal's own client: npm start -- [SCRIPT] [NAMESPACE]
import { randomUUID } from "node:crypto";
import { ApplicationFailure, Client, Connection, WorkflowFailedError } from "@temporalio/client";

// The fields used here. `muster schema status` describes them all.
interface JobStatus {
  name: string;
  phase: string;
  results: { pod: string; message?: string }[];
  failure?: { pod: string; exitCode?: number; logTail: string };
}

const GREETING = 'echo "hello from rank $MUSTER_RANK" > "$MUSTER_TERMINATION_LOG"';

async function main(script = GREETING, namespace = "default"): Promise<void> {
  const connection = await Connection.connect({ address: process.env.TEMPORAL_ADDRESS });
  const client = new Client({ connection, namespace: process.env.TEMPORAL_NAMESPACE });
  const name = `typescript-${randomUUID().slice(0, 8)}`;
  const container = { name: "main", image: "busybox", command: ["sh", "-c", script] };
  const tasks = [{ name: "worker", replicas: 2, template: { spec: { containers: [container] } } }];
  try {
    const status = await client.workflow.execute<(job: object) => Promise<JobStatus>>("BatchJob", {
      taskQueue: "muster",
      workflowId: `${namespace}/${name}`,
      args: [{ name, namespace, tasks }],
    });
    console.log(`${status.name} ${status.phase}`);
    for (const result of status.results) console.log(`${result.pod}: ${result.message?.trim()}`);
  } catch (error) {
    if (!(error instanceof WorkflowFailedError && error.cause instanceof ApplicationFailure)) {
      throw error;
    }
    const failure = (error.cause.details?.[0] as JobStatus | undefined)?.failure;
    console.error(`${error.cause.type}: ${error.cause.message}`);
    process.exitCode = failure?.exitCode || 1;
  } finally {
    await connection.close();
  }
}

main(...process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
