from text import model_and_samples
from transformers import Trainer, TrainingArguments

model, samples = model_and_samples()
arguments = TrainingArguments(
    "output",
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=4,
    per_device_train_batch_size=2,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=samples)
trainer.train()
if trainer.is_world_process_zero():
    print("result:", [step["loss"] for step in trainer.state.log_history if "loss" in step])
