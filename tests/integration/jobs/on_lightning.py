"""Lightning starts its own ranks."""

import lightning
import torch
from regression import model_and_samples

model, samples = model_and_samples()
losses = []


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        loss = torch.nn.functional.mse_loss(self.model(batch[0]), batch[1])
        losses.extend(self.all_gather(loss.detach()).tolist())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=2,
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(Module(), torch.utils.data.DataLoader(samples, 16))
if trainer.is_global_zero:
    print("result:", losses)
