// npm run nexus -- TEMPORAL_NAMESPACE ENDPOINT KUBERNETES_NAMESPACE
import { randomUUID } from 'node:crypto';
import { Client, Connection } from '@temporalio/client';
import { NativeConnection, Worker } from '@temporalio/worker';
import { runAndCancel } from './nexus-workflow';

async function main() {
  const [namespace, endpoint = 'muster', kubernetesNamespace = 'default'] = process.argv.slice(2);
  const address = process.env.TEMPORAL_HOST;
  const taskQueue = 'nexus-example';
  const connection = await NativeConnection.connect({ address });
  const workflowsPath = require.resolve('./nexus-workflow');
  const worker = await Worker.create({ connection, namespace, taskQueue, workflowsPath });
  const client = new Client({ connection: await Connection.connect({ address }), namespace });
  const lines = await worker.runUntil(
    client.workflow.execute(runAndCancel, {
      taskQueue,
      workflowId: randomUUID(),
      args: [endpoint, kubernetesNamespace],
    }),
  );
  await connection.close();
  console.log(lines.join('\n'));
}

main();
