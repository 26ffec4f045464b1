{
 "name": "toy",
 "task": {
  "sample_submission": "sample_submission.csv",
  "test_images": "test_images",
  "id": "image_id",
  "target": [
   "label"
  ],
  "competition": null
 },
 "model": {
  "metadata": []
 },
 "kaggle": {
  "rerun_hours": 9.0
 }
}